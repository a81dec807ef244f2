"""Every public name has a signature and a docstring for help(), and its entry in docs/api.md."""

import importlib.util
import inspect
import re
from pathlib import Path

import pytest

import gpubuf as gb

DOCS = Path(__file__).parents[1] / "docs"
ROW = re.compile(r"^\| \[(`.+`)\]\(([\w-]+\.md)[^)]*\) \| .+ \|$", re.MULTILINE)
# What every struct sequence has.
NOT_OURS = {"n_fields", "n_sequence_fields", "n_unnamed_fields"}
MADE_BY_GPUBUF = (gb.Buffer, gb.Event, gb.Future, gb.SharedHandle, gb.Texture, tuple, Exception)


def members(cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("gpubuf")]
    return {name for base in ours for name in vars(base) if not name.startswith("_")} - NOT_OURS


def public_names(module, prefix=""):
    found = {}
    for name in module.__all__:
        value = found[prefix + name] = getattr(module, name)
        if inspect.isclass(value):
            found |= {f"{prefix}{name}.{each}": getattr(value, each) for each in members(value)}
    return found


def signature(value):
    """As the reference writes it: with no annotations and no self."""
    bare = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(value).parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(bare)).replace("Ellipsis", "...")


def entry(name, value):
    is_called = callable(value) and not (
        inspect.isclass(value) and issubclass(value, MADE_BY_GPUBUF)
    )
    return name + signature(value) if is_called else name


def reference():
    """Each entry, and the page that it links to."""
    rows = ROW.findall((DOCS / "api.md").read_text(encoding="utf-8"))
    return [(text, page) for entries, page in rows for text in re.findall("`([^`]+)`", entries)]


def check_help(names):
    # inspect.signature raises if there is none, as for every exception class that is made in C.
    for value in names.values():
        if callable(value) and not (inspect.isclass(value) and issubclass(value, Exception)):
            inspect.signature(value)
    assert [name for name, value in names.items() if not value.__doc__] == []


def check_reference(names, *, for_mpi):
    listed = [text for text, _ in reference() if text.startswith("mpi.") == for_mpi]
    assert sorted(listed) == sorted(entry(*item) for item in names.items())


def test_all_lists_every_public_name():
    assert {name for name in vars(gb) if not name.startswith("_")} - {"mpi"} == set(gb.__all__)


def test_help_has_a_signature_and_a_docstring_for_every_name():
    check_help(public_names(gb))


def test_the_reference_lists_every_name_once_with_its_signature():
    check_reference(public_names(gb), for_mpi=False)


@pytest.mark.skipif(not importlib.util.find_spec("mpi4py"), reason="needs mpi4py")
@pytest.mark.isolated(MPI4PY_RC_INITIALIZE="0")
def test_both_hold_for_the_mpi_module():
    names = public_names(pytest.importorskip("gpubuf.mpi"), "mpi.")
    check_help(names)
    check_reference(names, for_mpi=True)


def test_the_reference_links_to_pages_that_name_each_entry():
    def is_named(text, page):
        name = text.partition("(")[0].rpartition(".")[2]
        return re.search(rf"`[^`\n]*\b{name}\b[^`\n]*`", (DOCS / page).read_text(encoding="utf-8"))

    assert [row for row in reference() if not is_named(*row)] == []
