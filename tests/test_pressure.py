"""Memory that is taken away, as a stand-in for /proc reports it."""

import ctypes
import os
import resource
import threading
import time
import warnings
from pathlib import Path

import pytest
from graphs import epochs_of, fingerprint, make_store, random_arrays

import graphspool
from graphspool._engine import Settings
from graphspool._graph import open_with

#: Longer than the engine goes without looking at the machine's memory.
GLANCE_S = 0.3
LIBC = ctypes.CDLL(None)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """32 MB of features."""
    arrays = random_arrays(40_000, 120_000, 200)
    arrays["train_idx"] = arrays["train_idx"][:6000]
    return make_store(tmp_path_factory.mktemp("wide"), arrays)


class Machine:
    def __init__(self, root):
        self.root = root
        (root / "proc").mkdir()
        self.report(available_mib=1000)

    def report(self, available_mib, free_mib=1000):
        text = f"MemFree: {free_mib << 10} kB\nMemAvailable: {available_mib << 10} kB\n"
        (self.root / "new").write_text(text)
        (self.root / "new").rename(self.root / "proc/meminfo")
        time.sleep(GLANCE_S)

    def settings(self, memory):
        return Settings.of(memory, self.root / "scratch", "1GB", system_root=str(self.root))


def loader_of(graph, **options):
    return graphspool.Loader(graph, [3, 2], nodes="train", batch_size=100, seed=1, **options)


def hit_rate(loader, batches, count, seen):
    before = loader.stats()
    seen += [fingerprint(next(batches)) for _ in range(count)]
    rows, misses = (loader.stats()[key] - before[key] for key in ("rows", "misses"))
    return 1 - misses / rows


@pytest.mark.parametrize(
    ("memory", "plan"), [("100MiB", None), ("30MiB", "direct"), ("30MiB", "sweep")]
)
def test_a_shortage_shrinks_the_hot_set_until_it_passes(store, tmp_path, memory, plan):
    machine, seen = Machine(tmp_path), []
    loader = loader_of(open_with(store, machine.settings(memory)), plan=plan)
    batches = iter(loader)
    usual = hit_rate(loader, batches, 10, seen)
    with pytest.warns(match="memory is short.*lower memory="):
        machine.report(available_mib=4)
        hit_rate(loader, batches, 25, seen)
    assert hit_rate(loader, batches, 25, seen) < usual - 0.1
    machine.report(available_mib=1000)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert hit_rate(loader, iter(loader), 60, seen) > usual - 0.03
    assert seen == epochs_of(loader_of(store))


def test_a_replay_shrinks_too(store, tmp_path, monkeypatch):
    loader_of(store).spool(tmp_path / "spool", 2)
    machine, seen = Machine(tmp_path), []
    settings = machine.settings("100MiB")
    monkeypatch.setattr(Settings, "of", lambda *_, **__: settings)
    spool = graphspool.Spool(tmp_path / "spool")
    monkeypatch.undo()
    batches = iter(spool)
    usual = hit_rate(spool, batches, 10, seen)
    with pytest.warns(match="memory is short"):
        machine.report(available_mib=4)
        hit_rate(spool, batches, 25, seen)
    assert hit_rate(spool, batches, 25, seen) < usual - 0.1
    assert seen == epochs_of(loader_of(store), 1)


def test_a_budget_that_is_not_there_at_the_start_is_not_filled(store, tmp_path):
    machine = Machine(tmp_path)
    machine.report(available_mib=24)
    with pytest.warns(match="memory is short: about 2.MiB is left of a budget of 100MiB"):
        text = loader_of(open_with(store, machine.settings("100MiB"))).explain()
    assert "x: 100.0%" not in text


def test_a_batch_that_the_machine_cannot_hold_is_refused(store, tmp_path):
    machine = Machine(tmp_path)
    (tmp_path / "proc/meminfo").write_text("MemTotal: 400 kB\n")
    graph = open_with(store, machine.settings("100MiB"))
    with pytest.raises(graphspool.Error, match="a batch has over 10240 edges"):
        graphspool.Loader(graph, [-1] * 4, nodes="train", batch_size=1000, disjoint=True)


def evict(path, stop):
    """Keeps taking a mapped file out of memory, as another job's demand would."""
    lines = Path("/proc/self/maps").read_text().splitlines()
    span = next(line.split()[0] for line in lines if line.endswith(str(path)))
    start, end = (int(address, 16) for address in span.split("-"))
    # Unlike MADV_DONTNEED, this is harmless should the addresses be reused.
    page_out = 21
    with path.open("rb") as file:
        while not stop.wait(0.0005):
            LIBC.madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), page_out)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def shortages(caught):
    return sum("memory is short" in str(of.message) for of in caught)


def major_faults():
    return resource.getrusage(resource.RUSAGE_SELF).ru_majflt


@pytest.mark.parametrize("free_mib", [1000, 0])
def test_evictions_shrink_the_hot_set_only_when_nothing_is_free(store, tmp_path, free_mib):
    machine, seen, stop = Machine(tmp_path), [], threading.Event()
    machine.report(available_mib=1000, free_mib=free_mib)
    loader = loader_of(open_with(store, machine.settings("30MiB")), plan="direct")
    batches = iter(loader)
    hit_rate(loader, batches, 5, seen)
    hot_file, faults = next(tmp_path.glob("scratch/hot-*/rows.bin")), major_faults()
    other_job = threading.Thread(target=evict, args=[hot_file, stop])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        other_job.start()
        while len(seen) < (11 if free_mib else 45) and not caught:
            time.sleep(GLANCE_S)
            hit_rate(loader, batches, 1, seen)
        stop.set()
        other_job.join()
        seen += map(fingerprint, batches)
    if major_faults() == faults:
        pytest.skip("this file system keeps its files in memory")
    assert bool(shortages(caught)) == (free_mib == 0)
    assert seen == epochs_of(loader_of(store), 1)


@pytest.mark.parametrize("lasts", [False, True])
def test_evictions_after_a_shortage_count_only_if_they_last(store, tmp_path, lasts):
    """Batches that were under way read back the rows that were given up, which evicts others."""
    machine, stop = Machine(tmp_path), threading.Event()
    loader = loader_of(open_with(store, machine.settings("30MiB")), plan="direct")
    batches = iter(loader)
    hit_rate(loader, batches, 5, [])
    hot_file, faults = next(tmp_path.glob("scratch/hot-*/rows.bin")), major_faults()
    other_job = threading.Thread(target=evict, args=[hot_file, stop])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        other_job.start()
        machine.report(available_mib=20, free_mib=0)
        for _ in range(50 if lasts else 5):
            next(batches)
            if shortages(caught) > 1:
                break
            time.sleep(GLANCE_S)
        stop.set()
        other_job.join()
        list(batches)
    if major_faults() == faults:
        pytest.skip("this file system keeps its files in memory")
    assert shortages(caught) > 1 if lasts else shortages(caught) == 1
