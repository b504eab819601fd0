import os
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import graphspool
from graphspool._arrays import indexing

SHAPE = (40, 5, 3)
VALUES = np.arange(600).reshape(SHAPE)
LAYOUTS = {
    "plain": VALUES.astype(np.float16),
    "fortran": np.asfortranarray(VALUES),
    "big-endian": VALUES.astype(">i4"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arrays")
    for name, array in LAYOUTS.items():
        np.save(folder / name, array)
    return folder


def assert_same(found, expected):
    assert type(found) is type(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert np.array_equal(found, expected)


COMPONENTS = st.one_of(
    st.integers(-41, 41),
    st.integers(-3, 2),
    st.slices(40),
    st.sampled_from([None, Ellipsis, True, False, slice(None), []]),
    st.lists(st.integers(-3, 2), min_size=2, max_size=2),
    npst.arrays(np.int16, npst.array_shapes(min_dims=0, max_dims=2), elements=st.integers(-40, 40)),
    npst.arrays(bool, st.sampled_from([(40,), (40, 5), SHAPE, (5,), (3,)])),
)


@settings(max_examples=600, deadline=None, derandomize=True, database=None)
@given(key=COMPONENTS | st.lists(COMPONENTS, max_size=4).map(tuple), small_chunks=st.booleans())
def test_indexing_is_numpys(folder, key, small_chunks):
    with pytest.MonkeyPatch.context() as patch:
        if small_chunks:
            patch.setattr(indexing, "CHUNK_BYTES", 1)
        for name, array in LAYOUTS.items():
            ours = graphspool.Array(folder / f"{name}.npy")
            try:
                expected = array[key]
            except IndexError:
                with pytest.raises(IndexError):
                    ours[key]
            else:
                assert_same(ours[key], expected)


def test_tensors_index_as_their_arrays_do(folder):
    ours, array = graphspool.Array(folder / "plain.npy"), LAYOUTS["plain"]
    for key in ([7], [3, 3, -1], [[1], [2]], 5, np.arange(40) % 3 == 0):
        assert_same(ours[torch.tensor(key)], array[np.array(key)])
    assert_same(ours[torch.arange(40)[::2], 1:], array[::2, 1:])
    with pytest.raises(IndexError, match="not float32"):
        ours[torch.ones(2)]


@pytest.mark.parametrize("width", [1, 77, 1536, 5_000_000])
def test_many_rows_of_any_width(tmp_path, width):
    rng = np.random.default_rng(width)
    array = rng.integers(256, size=(min(200_000, 20_000_000 // width), width), dtype=np.uint8)
    np.save(tmp_path / "a", array)
    ours = graphspool.Array(tmp_path / "a.npy")
    for ids in (rng.integers(len(array), size=len(array) // 20 + 3), rng.permutation(len(array))):
        assert_same(ours[ids], array[ids])
    assert_same(np.asarray(ours), array)


def test_a_file_without_a_header(tmp_path):
    path, array = tmp_path / "full_feat.npy", LAYOUTS["plain"]
    array.tofile(path)
    with pytest.raises(ValueError, match=r"full_feat.npy: has no .npy header.*dtype=.*shape="):
        graphspool.Array(path)
    for shape in (SHAPE, (-1, 5, 3)):
        assert_same(graphspool.Array(path, dtype=np.float16, mode="r", shape=shape)[:], array)
    assert_same(graphspool.Array(path, "f2", offset=30, shape=(2, 5, 3))[:], array[1:3])
    with pytest.raises(graphspool.Error, match=r"needs 2400 bytes.*has 1200"):
        graphspool.Array(path, dtype=np.float32, shape=SHAPE)
    with pytest.warns(UserWarning, match="covers 600 of its 1200"):
        graphspool.Array(path, dtype=np.int8, shape=SHAPE)


def test_faults_are_named(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, VALUES)
    ours = graphspool.Array(path)
    with pytest.raises(graphspool.Error, match=r"a\.npy: index 40 is out of bounds"):
        ours[[1, 40]]
    with pytest.raises(ValueError, match="read-only"):
        ours[0] = 1
    with pytest.raises(ValueError, match="its header says int64"):
        graphspool.Array(path, dtype=np.float32)
    os.truncate(path, 1000)
    for read in (lambda: ours[39], lambda: graphspool.Array(path)):
        with pytest.raises(OSError, match=r"a\.npy: .*truncated"):
            read()
    np.savez(tmp_path / "z", VALUES)
    with pytest.raises(ValueError, match="zip archive"):
        graphspool.Array(tmp_path / "z.npz")


def test_in_forked_workers_and_pickles(folder):
    ours, array = graphspool.Array(folder / "plain.npy"), LAYOUTS["plain"]
    assert_same(ours[[2, 1]], array[[2, 1]])
    loader = torch.utils.data.DataLoader(
        range(40),
        batch_size=7,
        num_workers=2,
        multiprocessing_context="fork",
        collate_fn=lambda ids: ours[ids],
        timeout=60,
    )
    assert_same(np.concatenate(list(loader)), array)
    assert_same(pickle.loads(pickle.dumps(ours))[::-3], array[::-3])


def test_a_replaced_file_is_not_read_by_its_old_header(tmp_path):
    np.save(tmp_path / "a", VALUES)
    kept = pickle.dumps(graphspool.Array(tmp_path / "a.npy", "r"))
    np.save(tmp_path / "a", VALUES.astype(float))
    with pytest.raises(OSError, match="replaced since it was opened"):
        pickle.loads(kept)[0]
