"""`report`, and the labels that it shows."""

import pytest
from ledger import AWKWARD_LABELS, allocate, in_a_fresh_process, labelled
from support import MiB

import gpubuf as gb

each_awkward_label = pytest.mark.parametrize("text", AWKWARD_LABELS.values(), ids=AWKWARD_LABELS)


def lines_with(text, report):
    return [line for line in report.splitlines() if text in line]


@in_a_fresh_process
def test_the_table():
    assert gb.report().splitlines()[1:] == ["        0 B        0                    in all"]
    buffers = [
        allocate(9, kind="host"),
        allocate(3 * MiB, "weights", device="cpu"),
        allocate(1536, "frames", kind="mapped", device="cpu"),
        *(allocate(2 * MiB, "frames", device="cpu") for _ in range(2)),
    ]
    assert gb.report().splitlines() == [
        "       Size    Count  Kind     Device   Label",
        "   4.00 MiB        2  device   cpu      'frames'",
        "   3.00 MiB        1  device   cpu      'weights'",
        "   1.50 KiB        1  mapped   cpu      'frames'",
        "        9 B        1  host     cpu      (none)",
        f"   7.00 MiB        {len(buffers)}                    in all",
    ]


@pytest.mark.backends("fake")
def test_each_device_has_its_own_row(label):
    buffers = [allocate(9 - device, label, device=device) for device in (0, 1)]
    rows = lines_with(label, gb.report())
    assert [row.split()[4] for row in rows] == [buffer.device for buffer in buffers]


@each_awkward_label
def test_any_label_comes_back_exactly(text):
    buffer = allocate(9, text)
    assert [each.ptr for each in labelled(text)] == [buffer.ptr]
    assert gb.find(buffer.ptr).label == buffer[1:].label == text


@each_awkward_label
@pytest.mark.parametrize("detail", [False, True])
def test_no_label_breaks_the_table(text, detail):
    buffer = allocate(9, "an ordinary label")
    ordinary = gb.report(detail).splitlines()
    buffer = allocate(buffer.nbytes, text)
    lines = gb.report(detail).splitlines()
    assert len(lines) == len(ordinary)
    assert all(map(str.isprintable, lines))
    assert any(line.endswith(repr(text)) for line in lines)


def test_labels_that_look_alike_are_kept_apart():
    labels = ["a\nb", "a\\nb", "a\0", "a\0b", "(none)", "", "long " * 99 + "1", "long " * 99 + "2"]
    buffers = [allocate(9, "an ordinary label")]
    before = len(gb.report().splitlines())
    buffers += [allocate(9, label) for label in labels]
    assert len(gb.report().splitlines()) == before + len(labels)


def test_detail_adds_a_line_for_each_allocation(label):
    buffers = [allocate(9, label) for _ in range(3)]
    brief, detailed = gb.report(), gb.report(detail=True)
    assert len(detailed.splitlines()) == len(brief.splitlines()) + len(gb.allocations())
    for buffer in buffers:
        assert len(lines_with(f"{buffer.ptr:x}", detailed)) == 1
        assert lines_with(f"{buffer.ptr:x}", brief) == []
