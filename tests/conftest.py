"""Chooses the backend of this pytest process, and runs code in fresh processes on the same one."""

import inspect
import os
import subprocess
import sys
import textwrap

import backends
import pytest
from hypothesis import HealthCheck, settings

CHILD_TIME_LIMIT_SECONDS = 180
MARKERS = (
    "backends(*names): run only on these of cpu, fake and gpu",
    "isolated(**env): run in a fresh process, with these environment variables",
)

settings.register_profile(
    "quick",
    max_examples=100,
    derandomize=True,
    database=None,
    deadline=None,
    # The first depends on the machine's load, and our fixtures hold no state between examples.
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=3000)


def pytest_addoption(parser):
    parser.addoption(
        "--backend",
        choices=backends.NAMES,
        help="no GPU, the stand-in driver, or a real GPU (default: gpu if there is one, else cpu)",
    )
    parser.addoption("--examples", type=int, help="the number of examples per Hypothesis test")


def pytest_configure(config):
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)

    option = config.option
    if option.backend is None:
        option.backend = "gpu" if backends.has_gpu() else "cpu"
    elif option.backend == "gpu" and not backends.has_gpu():
        raise pytest.UsageError("--backend=gpu: there is no usable GPU")
    backends.activate(option.backend)
    for folder in config.getini("pythonpath"):  # so that children find the same helpers
        backends.prepend_path("PYTHONPATH", folder)

    profile = option.hypothesis_profile or ("thorough" if option.backend == "gpu" else "quick")
    if option.examples:
        settings.register_profile(
            profile, settings.get_profile(profile), max_examples=option.examples
        )
    settings.load_profile(profile)


def pytest_report_header(config):
    return f"backend: {config.option.backend}"


def pytest_collection_modifyitems(config, items):
    def applies(item):
        marker = item.get_closest_marker("backends")
        return marker is None or config.option.backend in marker.args

    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    items[:] = filter(applies, items)


def run_python(code, *, status=0, **env):
    """Runs source in a fresh process, which has to end with `status`. None unsets a variable."""
    __tracebackhide__ = True
    variables = os.environ | env
    result = subprocess.run(
        [sys.executable, "-X", "faulthandler", "-c", textwrap.dedent(code)],
        env={name: str(value) for name, value in variables.items() if value is not None},
        capture_output=True,
        text=True,
        timeout=CHILD_TIME_LIMIT_SECONDS,
        check=False,
    )
    if result.returncode != status:
        pytest.fail(f"the child ended with {result.returncode}\n{result.stdout}{result.stderr}")
    return result


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Calls an `isolated` test in a child. Its arguments travel by repr, so must be literals."""
    __tracebackhide__ = True
    markers = list(pyfuncitem.iter_markers("isolated"))
    if not markers:
        return None
    env = {name: value for marker in reversed(markers) for name, value in marker.kwargs.items()}
    test = pyfuncitem.function
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
    code = f"""
        import sys
        sys.path.insert(0, {str(pyfuncitem.path.parent)!r})
        from {test.__module__} import {test.__name__} as test
        test(**{arguments!r})
    """
    run_python(code, **env)
    return True


@pytest.fixture(scope="session")
def backend(pytestconfig):
    return pytestconfig.option.backend


@pytest.fixture(params=["device", "pinned", "mapped", "managed", "host"])
def kind(request):
    return request.param


@pytest.fixture(scope="session")
def run_child():
    return run_python


@pytest.fixture
def threads(request):
    """Copies get one thread, or as many as the test passes indirectly."""
    import gpubuf as gb  # Not before the backend is chosen.

    gb.configure(threads=getattr(request, "param", 1))
    yield
    gb.configure(threads=None)
