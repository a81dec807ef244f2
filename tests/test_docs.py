"""The manual: its Python blocks run, and its relative links resolve."""

import re
from pathlib import Path

import pytest
import ranks

import gpubuf as gb

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]

FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# A block that uses one of these imports it itself.
GPU_IMPORT = re.compile(r"^(?:import|from) (torch|cupy)\b", re.MULTILINE)


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def python_blocks(page, *, for_mpi=False):
    """Each is padded, so that a traceback has the page's line numbers."""
    text = read(page)
    return [
        "\n" * text.count("\n", 0, block.start(2)) + block[2]
        for block in FENCED.finditer(text)
        if block[1] == "python" and ("from mpi4py import" in block[2]) == for_mpi
    ]


def libraries_of(block):
    return tuple(sorted(set(GPU_IMPORT.findall(block))))


def runs():
    """A page runs once for each set of libraries that a block of it needs."""
    for page in PAGES:
        for libraries in sorted(set(map(libraries_of, python_blocks(page)))):
            yield pytest.param(page, libraries, id="+".join([page, *libraries]))


def require(library, backend):
    if backend != "gpu":
        pytest.skip(f"the blocks that use {library} need a real GPU")
    module = pytest.importorskip(library)
    if not module.cuda.is_available():
        pytest.skip(f"{library} cannot use the GPU")


@pytest.mark.parametrize(("page", "libraries"), list(runs()))
def test_python_blocks_run(backend, page, libraries):
    for library in libraries:
        require(library, backend)
    namespace = {}
    try:
        for block in python_blocks(page):
            if set(libraries_of(block)) <= set(libraries):
                exec(compile(block, ROOT / page, "exec"), namespace)
    finally:
        # So that no Buffer, pin or pending copy lives on into other tests.
        namespace.clear()
        gb.synchronize()


@ranks.needed
def test_the_blocks_for_mpi_run_on_two_ranks():
    (block,) = (block for page in PAGES for block in python_blocks(page, for_mpi=True))
    assert ranks.run(2, "-c", f"{block}print('done')").count("done") == 2


@pytest.mark.parametrize("page", PAGES)
def test_no_python_block_hides_under_another_name(page):
    assert {language for language, _ in FENCED.findall(read(page))} <= {"python", "c", "sh", "text"}
    assert "```" not in prose(page)


def prose(page):
    return FENCED.sub("", read(page))


def anchors(page):
    """The names that GitHub gives the headings."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = (ROOT / page).parent / path if path else ROOT / page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    assert [link for link in links if ":" not in link and not resolves(page, link)] == []
