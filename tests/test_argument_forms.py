"""An argument in a form that people try gives one error, which shows a form that works."""

import datetime
import pickle
import re

import numpy as np
import pytest
import torch
from torch_geometric.data import Data, HeteroData

import graphspool
from graphspool import Loader
from graphspool.inference import layerwise
from graphspool.pyg import LinkNeighborLoader, NeighborLoader, SpoolLoader

HELPS, HARMS, OWES = ("a", "helps", "b"), ("a", "harms", "b"), ("b", "owes", "a")
PAIRS, IDS = torch.tensor([[0, 1, 2, 3, 0], [1, 2, 3, 0, 2]]), torch.tensor([0, 1])


@pytest.fixture(scope="module")
def typed():
    data = HeteroData()
    for name in "ab":
        data[name].update({"x": torch.eye(4), "train_mask": torch.arange(4) < 2})
    for relation in (HELPS, HARMS, OWES):
        data[relation].update({"edge_index": PAIRS, "time": torch.arange(5)})
    return graphspool.open(data)


@pytest.fixture(scope="module")
def plain():
    masks = {"train_mask": torch.arange(4) < 2, "val_mask": torch.arange(4) >= 2}
    return graphspool.open(Data(x=torch.eye(4), edge_index=PAIRS, time=torch.arange(4), **masks))


def refused(call, *shown):
    with pytest.raises(graphspool.Error) as raised:
        call()
    assert all(part in str(raised.value) for part in shown) and "\n" not in str(raised.value)
    return raised.value


@pytest.mark.parametrize(
    "seeds",
    [
        *(None, IDS, ["a", "b"], ["a"], {"a", "b"}, (["a", "b"], IDS), {("a", "b"): IDS}, HELPS),
        *([("a", IDS), ("b", IDS)], (IDS, "a"), ("a", IDS, IDS), ("a", 3), ("a", ["train"])),
    ],
)
def test_seed_types(typed, seeds):
    for make in (NeighborLoader, lambda *given: Loader(*given[:2], nodes=given[2])):
        refused(lambda make=make: make(typed, [1], seeds), "('a', ids)", "{'a': ids, 'b': ids}")


@pytest.mark.parametrize(
    "seeds",
    [
        *(None, PAIRS, [HELPS], [HELPS, HARMS], [HELPS, HARMS, OWES], {HELPS, HARMS}),
        *(["helps", "harms"], ([HELPS, HARMS], PAIRS), ([HELPS, HARMS], [PAIRS, PAIRS])),
        *([(HELPS, PAIRS), (HARMS, PAIRS)], [(HELPS, PAIRS)], (*HELPS, PAIRS), (PAIRS, HELPS)),
        *((HELPS, PAIRS, IDS), (HELPS, [PAIRS, PAIRS]), (HELPS, (PAIRS[0], IDS))),
    ],
)
def test_seed_relations(typed, seeds):
    shown = f"({HELPS}, pairs)", f"{{{HELPS}: pairs, {HARMS}: pairs}}"
    refused(lambda: LinkNeighborLoader(typed, [1], seeds), *shown)
    refused(lambda: Loader(typed, [1], edges=[HELPS] if seeds is None else seeds), *shown)


def test_the_forms_that_are_shown_work(typed):
    (batch,) = Loader(typed, [], nodes={"a": IDS, "b": "train"})
    assert batch["a"]["n_id"].tolist() == batch["b"]["n_id"].tolist() == [0, 1]
    (batch,) = Loader(typed, [], edges={HELPS: PAIRS[:, :2], HARMS: PAIRS[:, 2:]})
    for relation, pairs in ((HELPS, PAIRS[:, :2]), (HARMS, PAIRS[:, 2:])):
        src, dst = batch[relation]["edge_label_index"]
        assert np.array_equal([batch["a"]["n_id"][src], batch["b"]["n_id"][dst]], pairs)


FORMS = {
    "Give ids such as [0, 1]": {
        "nodes": [3, {1, 2}, slice(2), [[0], [1, 2]], (None, IDS), ["train", "val"], [None]]
    },
    "Give pairs of shape [2, E]": {"edges": [3, (PAIRS[0], IDS), [PAIRS, PAIRS]]},
    "Transpose it": {"edges": [PAIRS.T]},
    "such as [25, 15]": {"fanout": [2, None, "25,15", torch.tensor(2), [[2], [2]], ["all"]]},
    "such as ['x', 'y']": {"columns": [3, True, [["x"]], {"node": True}, torch.eye(4)]},
    "time_attr='time'": {"time_attr": [IDS, ["time"], {"node": "time"}, True]},
    "weight_attr='weight'": {"weight_attr": [torch.ones(5), np.ones(5)]},
    "['val', 'test']": {"held_out": [IDS, [IDS], PAIRS.numpy()]},
    "True or False": {"exclude_targets": [PAIRS], "filter_negatives": [PAIRS], "shuffle": [IDS]},
    "[2, 0, 1]": {"sampler": [3, torch.utils.data.RandomSampler, "random"]},
    "[[2, 0], [1]]": {"batch_sampler": [3]},
    "a batch_sampler lists of them": {"sampler": [[[0, 1], [2]]], "batch_sampler": [[0, 1]]},
    "'direct', 'sweep'": {"plan": [["sweep"], np.ones(2)]},
    "'even', 'exact'": {"shard": [True, (0, 2)]},
    "a whole number": {"seed": [torch.Generator(), "1"], "batch_size": [[2], 2.0, None]},
}


@pytest.mark.parametrize("shown", FORMS)
def test_loader_arguments(plain, shown):
    for name, values in FORMS[shown].items():
        for value in values:
            arguments = {"fanout": [1], name: value}
            refused(lambda given=arguments: list(Loader(plain, **given)), shown)


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        ({"edge_label": 1}, "one array of numbers"),
        ({"edge_label": [IDS, PAIRS[0]]}, "one array of numbers"),
        ({"edge_label": torch.ones(5).to_sparse()}, "one array of numbers"),
        ({"neg_sampling": 1.0}, "('binary', amount)"),
        ({"neg_sampling_ratio": IDS}, "such as 1.0"),
        ({"transform": [print]}, "Compose"),
        ({"generator": np.random.default_rng(0)}, "torch.Generator"),
        ({"input_id": 3}, "one value for each seed"),
        ({"fanout": [1]}, "num_neighbors="),
    ],
)
def test_arguments_of_pygs_loaders(plain, arguments, shown):
    refused(lambda: LinkNeighborLoader(plain, [1], **arguments), shown)


def test_a_string_as_a_switch_warns(plain):
    with pytest.warns(UserWarning, match="shuffle='False' is a string, which counts as True"):
        Loader(plain, [1], shuffle="False")


def test_an_error_in_a_users_sampler_stays_theirs(plain):
    def positions():
        yield 0
        raise ValueError("mine")

    with pytest.raises(ValueError, match=r"^mine$"):
        next(iter(Loader(plain, [1], sampler=positions())))


def test_open_and_spools(plain, tmp_path):
    refused(lambda: graphspool.open(plain), "open already")
    refused(lambda: graphspool.open([tmp_path]), "Give a path")
    refused(lambda: graphspool.open(tmp_path, scratch=[tmp_path]), "scratch", "pathlib.Path")
    refused(lambda: graphspool.open(tmp_path, hot_fraction="10%"), "from 0 to 1")
    refused(lambda: graphspool.open(tmp_path, memory=["1GiB"]), "'4GiB'")
    loader = Loader(plain, [1])
    refused(lambda: loader(0), "loader([0, 1])")
    refused(lambda: loader.spool(2), "pathlib.Path")
    refused(lambda: graphspool.Spool(loader), "pathlib.Path")
    loader.spool(tmp_path / "s")
    refused(lambda: graphspool.Spool(tmp_path / "s")[:2], "spool[0]")
    refused(lambda: SpoolLoader(tmp_path / "s", batch_size=2), "'batch_size'", "'shuffle'")


def test_split_edges(typed):
    day = datetime.date(2020, 1, 1)
    for arguments, shown in [
        ({"relations": 0.1}, repr(HELPS)),
        ({"relations": []}, repr(HELPS)),
        ({"val": [0.1, 0.1]}, "shares"),
        ({"time_attr": np.arange(5)}, "time_attr='time'"),
        ({"time_attr": "time", "at": ("2020", "2021")}, "two rising numbers"),
        ({"time_attr": "time", "at": (day, day)}, "two rising numbers"),
        ({"time_attr": "time", "at": {"val": 1, "test": 2}}, "two rising numbers"),
    ]:
        refused(lambda given=arguments: typed.split_edges(**{"relations": HELPS, **given}), shown)
    for relations, split in [
        (("b", "a"), [OWES]),
        ({"helps", "harms", "owes"}, [HELPS, HARMS, OWES]),
        (("helps", "harms", "owes"), [HELPS, HARMS, OWES]),
    ]:
        graph = typed.split_edges(relations, time_attr="time", at=torch.tensor([2, 4]))
        assert [of for of in graph.relations if graph.splits(of)] == split
        assert graph.split("val", OWES).tolist() == [2, 3]


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        (AssertionError, {"input_nodes": IDS}),
        (AssertionError, {"input_id": IDS[:1], "input_nodes": ("a", IDS)}),
        (TypeError, {"shufle": True}),
        (KeyError, {"weight_attr": "price"}),
        (IndexError, {"time_attr": "time", "input_time": IDS}),
        (AttributeError, {"time_attr": "time", "input_time": 3}),
        (RuntimeError, {"temporal_strategy": "first"}),
        (RuntimeError, {"num_neighbors": [2.5]}),
    ],
)
def test_errors_are_of_pygs_type_too(typed, kind, arguments):
    """Each type is what PyG 2.7 raises with pyg-lib."""
    arguments = {"num_neighbors": [1], "input_nodes": "a", **arguments}
    error = refused(lambda: NeighborLoader(typed, **arguments))
    assert isinstance(error, kind) and isinstance(error, ValueError)
    assert str(error) == error.args[0] == str(pickle.loads(pickle.dumps(error)))


def test_a_budget_that_is_too_small_is_a_budget_error(tmp_path):
    graphspool.import_graph(Data(x=torch.zeros(4, 1 << 16), edge_index=PAIRS), tmp_path / "g.gs")
    with pytest.raises(graphspool.BudgetError, match="too small"):
        NeighborLoader(graphspool.open(tmp_path / "g.gs", memory="64KiB"), [1])


def test_a_state_of_a_later_version_says_to_upgrade(plain):
    loader = Loader(plain, [1])
    state = loader.state_dict()
    assert state["version"] == 1
    error = refused(lambda: loader.load_state_dict({**state, "version": 2}), "Upgrade graphspool")
    assert re.search("has version 2.*reads version 1", str(error))
    refused(lambda: loader.load_state_dict({**state, "version": "1"}), "a whole number")


def test_arguments_of_jobs(tmp_path):
    store, relu = tmp_path / "g.gs", torch.nn.ReLU()
    graphspool.import_graph(Data(x=torch.eye(4), edge_index=PAIRS), store)
    for arguments, shown in [
        ({"layers": relu}, "[conv]"),
        ({"held_out": [["val"]]}, "['val', 'test']"),
        ({"edge_columns": None}, "['edge_attr']"),
        ({"edge_columns": [["w"]]}, "['edge_attr']"),
        ({"relations": 0}, "list of relations"),
        ({"out": None}, "new folder"),
    ]:
        arguments = {"layers": [relu], "out": tmp_path / "out", **arguments}
        refused(lambda given=arguments: layerwise(store, **given), shown)
    refused(lambda: graphspool.derive(store, "sum", ["x"]), "one column's name")
    refused(lambda: graphspool.derive(store, "standard", "x", fit=["train"]), "fit='train'")
