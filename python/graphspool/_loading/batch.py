"""`Batch`: the engine's arrays, grouped by node type and relation under PyG's names."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base import (
    BFLOAT16,
    InputError,
    Owner,
    RelationName,
    is_bfloat16,
    is_tensor,
    named_dtype,
    to_numbers,
    unknown,
)
from .._engine import Layout

Fields = dict[str, Any]
#: A field as the engine gives it: its key, dtype, shape and bytes.
Raw = tuple[str, str, list[int], np.ndarray]


@dataclass(frozen=True)
class Pending:
    """Stands for rows in the user's memory until the consumer asks for their batch."""

    take: Callable[[], Any]


@dataclass(frozen=True)
class Block:
    """One layer's bipartite graph, as `batch.blocks()` gives it.

    Attributes:
        num_src, num_dst: by node type, how many of the batch's first nodes the layer reads, and
            how many it computes.
        edge_index: by relation, the edges' ends as places in the batch, `[2, E]`.
        edges: by relation, which of the batch's edges these are, as a slice.

    Example:
        >>> batch = next(iter(graphspool.Loader("papers.gs", [2, 2], nodes=[2])))
        >>> first = batch.blocks()[0]
        >>> first.num_src, first.num_dst
        ({'node': 3}, {'node': 2})
    """

    num_src: dict[str, int]
    num_dst: dict[str, int]
    #: Local ids, `[2, E]`.
    edge_index: dict[RelationName, np.ndarray]
    #: Which of the batch's edges these are, to slice `e_id` and edge columns with.
    edges: dict[RelationName, slice]


@dataclass(repr=False, eq=False)
class Batch:
    """A sampled subgraph with its rows, as numpy arrays that are the holder's to keep.

    In an untyped graph its fields are attributes: `batch.x`, `batch.edge_index`. In a typed one,
    `batch[name]` is a dict of them. `docs/loaders.md` lists the fields.

    Attributes:
        nodes, edges: the fields of each node type, and of each relation.
        typed: whether the graph is.

    Example:
        >>> batch = next(iter(graphspool.Loader("papers.gs", [2, 2], nodes=[2])))
        >>> batch.n_id, batch.batch_size  # the seed, and then a node for each hop
        (array([2, 1, 0]), 1)
        >>> batch.x.tolist()
        [[3.0], [2.0], [1.0]]
    """

    nodes: dict[str, Fields]
    edges: dict[RelationName, Fields]
    typed: bool
    _layers: bool

    def __getitem__(self, name: Any) -> Any:
        groups: Any = self.nodes if isinstance(name, str) else self.edges
        if self.typed and name in groups:
            return groups[name]
        known = self._named()
        if name not in known:
            raise unknown("name in a batch", name, [of for of in known if "___" not in of])
        return known[name]

    def __contains__(self, name: Any) -> bool:
        return name in self._named()

    def _named(self) -> dict[Any, Any]:
        middles = Counter(relation[1] for relation in self.edges)
        return {
            **{r[1]: fields for r, fields in self.edges.items() if middles[r[1]] == 1},
            **{"___".join(relation): fields for relation, fields in self.edges.items()},
            **self.nodes,
            **self.edges,
            **({} if self.typed else self._fields()),
        }

    def __getattr__(self, name: str) -> Any:
        if not (name.startswith("_") or self.typed):
            for fields in (*self.nodes.values(), *self.edges.values()):
                if name in fields:
                    return fields[name]
        raise AttributeError(f"{name!r}: the batch has no such field.")

    def _fields(self) -> Fields:
        groups = [*self.edges.values(), *self.nodes.values()]
        return {name: value for fields in groups for name, value in fields.items()}

    def _has_layers(self) -> bool:
        return self._layers

    def __repr__(self) -> str:
        def show(fields: Fields) -> str:
            sized = {k: list(v.shape) if hasattr(v, "shape") else v for k, v in fields.items()}
            return ", ".join(f"{name}={value}" for name, value in sized.items())

        groups: dict[Any, Fields] = {**self.nodes, **self.edges}
        typed = ", ".join(f"{name}={{{show(fields)}}}" for name, fields in groups.items())
        return f"Batch({typed if self.typed else show(self._fields())})"

    def blocks(self) -> list[Block]:
        """The bipartite graph of each layer of a model, the input layer's first.

        Example:
            >>> batch = next(iter(graphspool.Loader("papers.gs", [2, 2], nodes=[2])))
            >>> [block.num_dst["node"] for block in batch.blocks()]
            [2, 1]
        """
        if any("num_sampled_nodes" not in fields for fields in self.nodes.values()):
            raise InputError("blocks need edges grouped by hop. Use subgraph_type='directional'.")
        nodes = {t: np.cumsum(of["num_sampled_nodes"]).tolist() for t, of in self.nodes.items()}
        sampled = {name: of for name, of in self.edges.items() if "edge_index" in of}
        ends = {r: np.cumsum([0, *of["num_sampled_edges"]]).tolist() for r, of in sampled.items()}
        blocks = []
        for hop in reversed(range(len(next(iter(nodes.values()))) - 1)):
            # Where each node is expanded once, an inner hop's edges serve the outer layers too.
            edges = {
                r: slice(at[hop] if self._layers else 0, at[hop + 1]) for r, at in ends.items()
            }
            edge_index = {r: sampled[r]["edge_index"][:, part] for r, part in edges.items()}
            num_src, num_dst = ({t: n[at] for t, n in nodes.items()} for at in (hop + 1, hop))
            blocks.append(Block(num_src, num_dst, edge_index, edges))
        return blocks


def assemble(layout: Layout, raw: list[Raw]) -> Batch:
    groups: dict[str, Fields] = {}
    for key, dtype, shape, data in raw:
        group, name = key.split("/", 1)
        array = data.view(named_dtype(dtype)).reshape(shape)
        counts = name in ("num_sampled_nodes", "num_sampled_edges")
        groups.setdefault(group, {})[name] = array.tolist() if counts else array
    nodes = {name: groups[f"n{at}"] for at, name in enumerate(layout.nodes)}
    edges = {name: groups[f"e{at}"] for at, name in enumerate(layout.relations)}
    for at in layout.without_e_id:
        del groups[f"e{at}"]["e_id"]
    for at, seeds in enumerate(layout.seeds):
        fields = groups[f"s{at}"]
        rows, time = fields.pop("rows"), fields.pop("time", None)
        if seeds.ids_as_input:
            fields["input_id"] = rows
        if time is not None and seeds.time_dtype is not None:
            time = time.astype(seeds.time_dtype, copy=False)
        if isinstance(seeds.of, str):
            nodes[seeds.of].update(fields, batch_size=len(rows))
            if seeds.time_dtype is not None:
                nodes[seeds.of]["seed_time"] = time
        else:
            _finish_links(fields, time, seeds.shift_labels, layout.negatives)
            edges.setdefault(seeds.of, {}).update(fields)
    return Batch(nodes, edges, layout.typed, layout.layers)


def fields_of(batch: Batch, owner: Owner) -> Fields:
    return batch.nodes[owner] if isinstance(owner, str) else batch.edges[owner]


def expands_every_node(batch: Batch) -> bool:
    """Whether it was sampled with `layers=True`."""
    return batch._has_layers()


def take_pending(batch: Batch) -> list[tuple[Fields, str]]:
    """Returns the places that it filled."""
    groups = [*batch.nodes.values(), *batch.edges.values()]
    places = [(of, name) for of in groups for name in of if isinstance(of[name], Pending)]
    for fields, name in places:
        fields[name] = fields[name].take()
    return places


def _finish_links(fields: Fields, time: Any, shift: bool, negatives: str | None) -> None:
    if negatives == "binary":
        count = fields["edge_label_index"].shape[1]
        labels = fields.get("edge_label", np.ones(len(fields["input_id"]), np.float32))
        fields["edge_label"] = with_negatives(labels, count, shift)
        time = None if time is None else np.resize(time, count)
    if time is not None:
        fields["seed_time" if negatives == "triplet" else "edge_label_time"] = time


def with_negatives(labels: Any, count: int, shift: bool) -> Any:
    """The labels of `count` links, of which those after the seeds are negatives."""
    if is_tensor(labels):
        padded = labels.new_zeros((count, *labels.shape[1:]))
        padded[: len(labels)] = labels + 1 if shift else labels
        return padded
    padded = np.zeros((count, *labels.shape[1:]), labels.dtype)
    padded[: len(labels)] = _plus_one(labels) if shift else labels
    return padded


def _plus_one(labels: np.ndarray) -> np.ndarray:
    if is_bfloat16(labels.dtype):
        return ((to_numbers(labels) + 1).view(np.uint32) >> 16).astype(BFLOAT16)
    return labels + 1
