"""A Parquet file with a row for each pair of nodes, under their original ids."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..._base import RelationName, replacing
from ..._graph import Graph, inner_graph
from ..model_spec import named
from ..outputs import original_ids

#: How many rows are named and written at a time.
GROUP_ROWS = 1 << 16


@dataclass(frozen=True)
class Seeds:
    """A split of a relation, all its edges, or pairs."""

    graph: Graph
    relation: RelationName
    split: str | None
    pairs: np.ndarray | None = None

    def __len__(self) -> int:
        inner = inner_graph(self.graph)
        if self.pairs is not None:
            return self.pairs.shape[1]
        return (
            inner.split_size(self.split, self.relation)
            if self.split
            else inner.count(self.relation)
        )

    def groups(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Places among them, and their ends. There is at least one group."""
        ids, count = None, len(self)
        if self.split and self.pairs is None:
            ids = inner_graph(self.graph).split_ids(self.split, self.relation)
        for start in range(0, max(count, 1), GROUP_ROWS):
            part = slice(start, min(start + GROUP_ROWS, count))
            if self.pairs is not None:
                yield part, self.pairs[:, part]
            else:
                rows = np.arange(part.start, part.stop) if ids is None else ids[part]
                yield part, self.graph.edge_index(rows, self.relation)


@dataclass(frozen=True)
class Rows:
    relation: RelationName
    sources: np.ndarray
    destinations: np.ndarray
    answers: dict[str, np.ndarray]


def write(
    out: Path, graph: Graph, relations: list[RelationName], groups: Iterable[Rows], lists: bool
) -> int:
    """There must be a group, which may be empty. With `lists`, one number is a list of one."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def id_type(end: int) -> Any:
        kinds = {inner_graph(graph).node_entry(of[end]).id_kind or "int64" for of in relations}
        return pa.string() if len(kinds) > 1 or "str" in kinds else pa.type_for_alias(kinds.pop())

    def ids(nodes: np.ndarray, relation: RelationName, end: int) -> Any:
        distinct, places = np.unique(nodes, return_inverse=True)
        originals = original_ids(graph, relation[end], distinct)
        own = originals if originals.dtype.kind in "iu" else originals.tolist()
        return pa.array(own).cast(id_type(end)).take(places)

    def array(values: np.ndarray) -> Any:
        flat = pa.array(values.reshape(-1), pa.string() if values.dtype == object else None)
        if values.ndim == 1 and not lists:
            return flat
        width = 1 if values.ndim == 1 else values.shape[1]
        return pa.ListArray.from_arrays(np.arange(len(values) + 1, dtype=np.int32) * width, flat)

    writer, count = None, 0
    with replacing(out) as file:
        try:
            for rows in groups:
                answers = {name: array(values) for name, values in rows.answers.items()}
                columns = {"src": ids(rows.sources, rows.relation, 0)}
                columns |= {name: answers.pop(name) for name in ["rank"] if name in answers}
                columns |= {"dst": ids(rows.destinations, rows.relation, 2), **answers}
                if len(relations) > 1:
                    names = [of[1] for of in relations]
                    name = (
                        rows.relation[1] if len(set(names)) == len(names) else named(rows.relation)
                    )
                    columns["relation"] = pa.repeat(name, len(rows.sources))
                table = pa.table(columns)
                writer = writer or pq.ParquetWriter(file, table.schema)
                writer.write_table(table)
                count += len(table)
        finally:
            if writer is not None:
                writer.close()
    return count
