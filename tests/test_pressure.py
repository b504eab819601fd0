"""Memory that is taken away, as a stand-in for /proc reports it."""

import time
import warnings

import pytest
from graphs import epochs_of, fingerprint, make_store, random_arrays

import graphspool
from graphspool._engine import Settings
from graphspool._graph import open_with

#: Longer than the engine goes without looking at the machine's memory.
GLANCE_S = 0.3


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
