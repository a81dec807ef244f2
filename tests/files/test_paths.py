"""Names, suffixes and permissions, and what a failed `save` leaves."""

import errno
import os
import stat
import sys

import numpy as np
import pytest
from support import assert_identical

import gpubuf as gb

VALUES = np.arange(6, dtype="u1").reshape(2, 3)


def permissions(path):
    return stat.S_IMODE(path.stat().st_mode)


def assert_only_the_old_file(path):
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == b"old"


@pytest.mark.parametrize(
    "spell", [str, os.fsencode, lambda path: path], ids=["str", "bytes", "Path"]
)
@pytest.mark.parametrize("name", ["a.NPY", "größe.png.Npy", "n" * 251 + ".npy"], ids=len)
def test_names(tmp_path, name, spell):
    gb.save(spell(tmp_path / name), VALUES)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert_identical(np.load(tmp_path / name), VALUES)
    assert_identical(gb.load(spell(tmp_path / name)), VALUES)


@pytest.mark.parametrize("name", ["data", "data.npz"])
def test_an_unknown_suffix(tmp_path, name):
    path = tmp_path / name
    path.write_bytes(b"old")
    with pytest.raises(ValueError, match=rf"load .*{name}.*\.npy, \.png"):
        gb.load(path)
    with pytest.raises(ValueError, match=rf"save .*{name}.*\.npy, \.png"):
        gb.save(path, VALUES)
    assert_only_the_old_file(path)


def test_a_missing_folder_is_reported_under_the_given_name(tmp_path):
    path = tmp_path / "missing" / "a.npy"
    for call in (lambda: gb.load(path), lambda: gb.save(path, VALUES)):
        with pytest.raises(FileNotFoundError) as caught:
            call()
        assert caught.value.filename == str(path)


def test_a_new_file_follows_the_umask_and_an_old_one_keeps_its_permissions(npy):
    previous = os.umask(0o027)
    try:
        gb.save(npy, VALUES)
        assert permissions(npy) == 0o640
        npy.chmod(0o606)
        gb.save(npy, VALUES)
        assert permissions(npy) == 0o606
    finally:
        os.umask(previous)


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write to any file")
def test_a_read_only_file_is_not_replaced(npy):
    npy.write_bytes(b"old")
    npy.chmod(0o444)
    with pytest.raises(PermissionError):
        gb.save(npy, VALUES)
    assert_only_the_old_file(npy)


def test_saving_writes_through_a_symbolic_link(tmp_path, npy):
    target = tmp_path / "blob"
    npy.symlink_to(target.name)
    for values in (VALUES, VALUES + 1):  # The link dangles at first.
        gb.save(npy, values)
        assert npy.is_symlink()
        assert_identical(np.load(target), values)


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_only_a_regular_file_is_replaced(npy, make):
    make(npy)
    with pytest.raises(OSError, match=r"Not a regular file.*array\.npy"):
        gb.save(npy, VALUES)
    assert not npy.is_file()


@pytest.mark.parametrize("array", [[1, 2], np.array([None]), np.ma.masked_equal(VALUES, 1)])
def test_what_cannot_be_wrapped_leaves_the_old_file(npy, array):
    npy.write_bytes(b"old")
    with pytest.raises(TypeError, match=r"array\.npy"):
        gb.save(npy, array)
    assert_only_the_old_file(npy)


def test_a_write_that_fails_midway_leaves_the_old_file(run_child, npy):
    npy.write_bytes(b"old")
    child = run_child(f"""
        import resource
        import gpubuf as gb

        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))
        try:
            gb.save({str(npy)!r}, bytes(2**21))
        except OSError as error:
            print(error.errno, error.filename)
    """)
    assert child.stdout == f"{errno.EFBIG} {npy}\n"
    assert_only_the_old_file(npy)


def test_ctrl_c_leaves_the_old_file(npy, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    npy.write_bytes(b"old")
    monkeypatch.setattr("gpubuf._streaming.copy", interrupt)
    with pytest.raises(KeyboardInterrupt):
        gb.save(npy, VALUES)
    assert_only_the_old_file(npy)


def test_an_image_without_pillow_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    monkeypatch.delitem(sys.modules, "gpubuf._pillow", raising=False)
    with pytest.raises(ImportError, match=r"gpubuf\[images\]"):
        gb.save(tmp_path / "a.png", VALUES)
    assert not list(tmp_path.iterdir())


def test_modules_are_imported_only_when_needed(run_child, npy):
    child = run_child(f"""
        import sys
        import gpubuf as gb

        print([name for name in ("gpubuf._npy", "gpubuf._replacing") if name in sys.modules])
        gb.save({str(npy)!r}, b"abc")
        gb.load({str(npy)!r}, kind="host")
        print("PIL" in sys.modules)
    """)
    assert child.stdout.split() == ["[]", "False"]
