"""Small graphs whose edges have labels, and ways to read what `predict` wrote of them."""

import numpy as np
import pyarrow.parquet as pq
from training import result

BUYS, SHIPS = "user___buys___item", "depot___ships___user"
USERS, ITEMS, EVENTS = 60, 40, 900
QUICK = ["--hidden", 16, "--batch-size", 128, "--epochs", 2, "--lr", 0.02, "--accelerator", "cpu"]


def purchases(seed=0):
    """A label is the sum of the edge's attribute and a trait that only its item's edges show.

    Its mean and its spread, and the attribute's, are far from 0 and 1.
    """
    rng = np.random.default_rng(seed)
    ends = np.stack([rng.integers(USERS, size=EVENTS), rng.integers(ITEMS, size=EVENTS)])
    attribute, trait = rng.standard_normal(EVENTS), 2 * rng.standard_normal(ITEMS)
    return {
        "user/x": rng.standard_normal((USERS, 3)).astype(np.float32),
        "item/x": np.ones((ITEMS, 1), np.float32),
        f"{BUYS}/edge_index": ends,
        f"{BUYS}/edge_attr": (3e4 + 900 * attribute[:, None]).astype(np.float32),
        f"{BUYS}/edge_label": (5000 + 100 * (attribute + trait[ends[1]])).astype(np.float32),
        f"{BUYS}/time": np.arange(EVENTS) // 3,
    }


def deliveries(files, label):
    """A second relation with a row for each purchase."""
    ends = np.stack([np.arange(EVENTS) % 5, files[f"{BUYS}/edge_index"][0]])
    own = {"edge_index": ends, "edge_label": label, "time": files[f"{BUYS}/time"]}
    depots = {"depot/x": np.eye(5, dtype=np.float32)}
    return files | depots | {f"{SHIPS}/{name}": array for name, array in own.items()}


def tastes(seed=0):
    """Users of four kinds, who mostly buy their own kind of item. Nothing has features."""
    rng = np.random.default_rng(seed)
    users, items = rng.integers(USERS, size=500), (rng.random(500) ** 1.5 * ITEMS).astype(int)
    items = np.where(rng.random(500) < 0.9, items - items % 4 + users % 4, items)
    return {f"{BUYS}/edge_index": np.stack([users, items])}


def thirds(relation, count):
    """Stored splits, of which the test's is not in order."""
    train, val, test = np.split(
        np.random.default_rng(5).permutation(count), [-count // 3, -count // 6]
    )
    parts = {"train": np.sort(train), "val": np.sort(val), "test": test}
    return {f"{relation}/{name}_idx": ids for name, ids in parts.items()}


def predicted(store, run, *options):
    """The columns that `predict` writes, and its JSON."""
    facts = result("predict", store, "out.parquet", "--run", run["run"], "--overwrite", *options)
    columns = pq.read_table("out.parquet").to_pydict()
    return {name: np.array(values) for name, values in columns.items()}, facts
