"""What the first release pickled loads, and behaves as the same thing made today."""

import pickle

import numpy as np
import pytest
from fixtures import write_pickles

import graphspool


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    return write_pickles.load(tmp_path_factory.mktemp("scratch")), write_pickles.handles()


def plain(batch):
    is_own = isinstance(batch, graphspool.Batch)
    groups = [*batch.nodes.values(), *batch.edges.values()] if is_own else batch.stores
    return [{name: np.asarray(value).tolist() for name, value in of.items()} for of in groups]


def test_graphs_keep_their_splits(both):
    for name, relation in [("graph", "buys"), ("data graph", None)]:
        old, new = (of[name] for of in both)
        assert isinstance(old, graphspool.Graph) and old.relations == new.relations
        relation = relation or old.relations[0]
        assert np.array_equal(old.split("train", relation), new.split("train", relation))


def test_arrays_batches_and_errors(both):
    old, new = both
    for name in ("array", "column"):
        assert type(old[name]) is type(new[name]) and np.array_equal(old[name][:], new[name][:])
    assert plain(old["batch"]) == plain(new["batch"])
    assert old["block"].num_src == new["block"].num_src
    assert type(old["error"]) is type(new["error"]) and old["error"].args == new["error"].args
    assert len(old["module"].train_dataloader()) == 5


@pytest.mark.parametrize("kind", ["loaders", "pyg loaders"])
def test_loaders_go_on_where_they_were(both, kind):
    old, new = (of[kind] for of in both)
    for name in new:
        again = pickle.loads(pickle.dumps(old[name]))
        assert old[name].state_dict()["request"] == new[name].state_dict()["request"], name
        expected = list(map(plain, new[name]))
        assert list(map(plain, old[name])) == list(map(plain, again)) == expected, name
