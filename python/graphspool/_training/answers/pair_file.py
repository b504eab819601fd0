"""The table that `--pairs` names. It is imported into a store in scratch."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from ..._base import Error, InputError, MissingError, RelationName, to_numbers, warn
from ..._graph import Graph, inner_graph
from ..._importers import open
from ..._jobs import import_graph
from ..tasks.edge_splits import TIME_NAMES

_CHUNK_NODES = 1 << 16


class PairFile:
    def __init__(self, path: Path, graph: Graph, relation: RelationName) -> None:
        if not path.exists():
            raise MissingError(f"{path}: not found. Check the path after --pairs.")
        engine = inner_graph(graph).store.engine
        self._path, self._graph, self._relation = path, graph, relation
        self._folder = engine.temporary_folder()
        store = self._folder.path / "pairs.gs"
        try:
            import_graph(
                path, store, bipartite=True, memory=max(engine.memory_bytes // 2, 64 << 20)
            )
        except Error as error:
            raise InputError(
                f"{error} (--pairs takes none of the options of an import. It reads a table with "
                "a header, and the columns src and dst.)"
            ) from None
        self._table = open(store, max(engine.memory_bytes // 8, 16 << 20), self._folder.path)
        (own,) = self._table.relations
        #: The sources and destinations, as `[2, E]` of the graph's node numbers.
        self.ends = self._table.edge_index()
        kinds = own[::2]
        if kinds[::-1] == relation[::2] != kinds:  # its header says that they are the other way
            self.ends, kinds = self.ends[::-1].copy(), kinds[::-1]
        for ids, kind, target in zip(self.ends, kinds, relation[::2], strict=True):
            ids[:] = self._nodes(ids, kind, target)

    def features(self, names: tuple[str, ...]) -> list[np.ndarray]:
        """The edge columns `names`, from the table's columns that have their places' names."""
        (own,), count = self._table.relations, self.ends.shape[1]
        there, found, lacking = {_plain(of): of for of in self._table.columns(own)}, [], []
        for name in names:
            column = self._graph.column(name, self._relation)
            rows = np.full((count, int(np.prod(column.shape[1:]))), np.nan)
            places = column.names if len(column.names or ()) == rows.shape[1] > 0 else [name]
            for at, place in enumerate(places or ()):
                if _plain(place) in there and not (column.derivation or {}).get("shift"):
                    values = to_numbers(self._table.column(there[_plain(place)], own)[:]).reshape(
                        count, -1
                    )
                    if values.shape[1] * len(places or ()) == rows.shape[1]:
                        rows[:, at : at + values.shape[1]] = values
                        continue
                lacking.append(place)
            found.append(rows)
        if lacking:
            warn(f"{self._path}: has no {', '.join(lacking[:8])}, so each pair gets usual values.")
        return found

    def times(self) -> np.ndarray | None:
        (own,) = self._table.relations
        names = [name for name in TIME_NAMES if name in self._table.columns(own)]
        return self._table.column(names[0], own)[:] if names else None

    def _nodes(self, ids: np.ndarray, kind: str, target: str) -> np.ndarray:
        count, graph = self._table.num_nodes(kind), self._graph
        has_ids = inner_graph(graph).node_entry(target).id_kind is not None
        nodes = np.empty(count, np.int64)
        for start in range(0, count, _CHUNK_NODES):
            part = np.arange(start, min(start + _CHUNK_NODES, count))
            originals = self._table.original_ids(part, kind)
            if has_ids:
                nodes[part] = graph.node_ids(originals, target, missing=-1)
            else:
                text = originals.astype(str)
                is_number = np.char.isdecimal(text) & (np.char.str_len(text) < 12)
                numbers = np.where(is_number, text, "-1").astype(np.int64)
                nodes[part] = np.where(numbers < graph.num_nodes(target), numbers, -1)
        if (rows := np.flatnonzero(nodes[ids] < 0)).size:
            original = self._table.original_ids(ids[rows[:1]], kind)[0]
            raise InputError(
                f"{self._path}: pair {rows[0] + 1} names the {target} {str(original)!r}, which the "
                f"store lacks ({len(rows):,} such pairs in all). Leave them out, or import them "
                "with --like."
            )
        return nodes[ids]


def _plain(name: str) -> str:
    """What an import keeps of a column's name."""
    return "".join(filter(str.isalnum, name.lower()))
