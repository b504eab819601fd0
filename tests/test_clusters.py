"""A cluster's disks and logs: the default scratch, mounts without locks, and progress in a file."""

import errno
import fcntl
import io
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from training import arrays, result, store, typed_arrays

import graphspool
from graphspool._base import progress, try_lock
from graphspool._engine import scratch
from graphspool._torch.inference.folder import work_folder
from graphspool._training.features import derive_features

OWN = f"graphspool-{os.getuid()}"


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return store(tmp_path_factory.mktemp("plain"), arrays())


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Sets variables to folders of `tmp_path`, whose names tell their file systems."""

    def volume_of(path):
        name = path.relative_to(tmp_path).parts[0]
        return scratch.Volume(name, network=name == "nfs", in_memory=name == "tmpfs")

    def export(**folders):
        for name, folder in folders.items():
            (tmp_path / folder).mkdir(exist_ok=True)
            monkeypatch.setenv(name, str(tmp_path / folder))

    for name in ("XDG_CACHE_HOME", "TMPDIR"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "system").mkdir()
    monkeypatch.setattr(scratch, "volume_of", volume_of)
    monkeypatch.setattr(scratch, "_SYSTEM_FOLDERS", [str(tmp_path / "system")])
    return export


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ({"HOME": "home", "TMPDIR": "job"}, "home/.cache/graphspool"),
        ({"HOME": "home", "SLURM_TMPDIR": "job"}, f"job/{OWN}"),
        ({"HOME": "nfs", "XDG_CACHE_HOME": "ssd", "SLURM_TMPDIR": "job"}, "ssd/graphspool"),
        ({"XDG_CACHE_HOME": "nfs", "TMPDIR": "job"}, f"job/{OWN}"),
        ({"HOME": "nfs", "SLURM_TMPDIR": "tmpfs", "TMPDIR": "nfs"}, f"system/{OWN}"),
    ],
)
def test_the_default_scratch(host, tmp_path, folders, expected):
    host(**folders)
    assert result("clean")["scratch"] == str(tmp_path / expected)


def test_scratch_outside_the_home_is_private_and_is_named_once(host, plain, tmp_path, capsys):
    host(HOME="nfs", TMPDIR="job")
    (tmp_path / "job" / OWN).symlink_to(tmp_path / "nfs")
    for _ in range(2):
        list(graphspool.Loader(graphspool.open(plain, hot_fraction=0.5), [2]))
    chosen = tmp_path / "system" / OWN
    said = f"scratch is {chosen}, since {tmp_path}/nfs/.cache/graphspool is on nfs."
    assert capsys.readouterr().err.count(said) == 1
    assert stat.S_IMODE(chosen.stat().st_mode) == 0o700 and any(chosen.iterdir())
    assert not any((tmp_path / "nfs").iterdir())


def test_with_no_local_disk_the_home_serves_with_a_warning(host, plain, tmp_path):
    host(HOME="nfs")
    (tmp_path / "system").rmdir()
    with pytest.warns(UserWarning, match="nfs/.cache/graphspool: scratch is on nfs"):
        graphspool.Loader(graphspool.open(plain), [2])


@pytest.mark.parametrize("number", [None, errno.ENOLCK, 524])
def test_features_and_layers_are_written_under_nfss_rules_for_locks(tmp_path, monkeypatch, number):
    def flock(file, operation, usual=fcntl.flock):
        may_write = fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
        if number or not may_write:
            raise OSError(number or errno.EBADF, "no lock")
        usual(file, operation)

    monkeypatch.setattr(fcntl, "flock", flock)
    path = store(tmp_path, typed_arrays())
    derive_features(graphspool.open(path), path, None)
    assert "x" in graphspool.open(path).columns("institution") and not list(path.glob("*.lock"))
    with work_folder(tmp_path / "out", typed=False) as folder:
        second = try_lock(folder.path / "graphspool.lock")
        assert (second is None) == (number is None)
        if second:
            second.file.close()
    assert list((tmp_path / "out").iterdir()) == []


def open_files(folder):
    links = (os.path.realpath(link) for link in Path("/proc/self/fd").iterdir())
    return [link for link in links if link.startswith(str(folder.resolve()))]


def test_layers_get_their_name_on_a_windows_drive(tmp_path, monkeypatch):
    def rename(path, target, usual=Path.rename):
        if open_files(path):
            raise PermissionError(errno.EACCES, "in use")
        return usual(path, target)

    monkeypatch.setattr(Path, "rename", rename)
    with work_folder(tmp_path / "out", typed=False):
        pass
    assert [path.name for path in tmp_path.rglob("*")] == ["out"]


def test_an_array_that_is_dropped_leaves_no_file_open(plain):
    source = plain.with_name("source")
    assert graphspool.Array(source / "x.npy")[[3, 1]].shape == (2, 8)
    assert open_files(source) == []


def test_progress_can_be_turned_off_as_tqdm_allows():
    code = """
from graphspool._base import progress
display = progress.Display()
for done in range(3):
    display.show("sweep", "B", done, 4, 3.0)
display.close()
"""
    line, variables = [sys.executable, "-c", code], {**os.environ, "TQDM_DISABLE": "1"}
    done = subprocess.run(line, env=variables, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_in_a_log_is_whole_lines(monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    with progress.bar("outer", 4, "row", delay=0, mininterval=0) as outer:
        outer.update(2)
        display = progress.Display()
        display.show("inner", "B", 1, 4, 3.0)
        display.close()
    text = stream.getvalue()
    assert ("\r" in text, "\x1b" in text) == (is_terminal, is_terminal)
    if not is_terminal:
        starts = [line.split()[:2] for line in text.splitlines()]
        assert starts == [["outer:", "0%"], ["outer:", "50%"], ["inner:", "25%"]]
        assert text.endswith("\n")
