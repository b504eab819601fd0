"""From a graph, seeds and options to what the engine is asked, with every name resolved."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .. import _core
from .._arrays import SMALL_BYTES, LiveArray, Watch, dtype_of, plain, shape_of
from .._base import (
    TARGET_FIELDS,
    TRIPLET_FIELDS,
    InputError,
    Owner,
    RelationName,
    check_batch,
    check_row,
    free_name,
    is_bfloat16,
    is_reserved,
    is_tensor,
    one_of,
    to_numbers,
    unknown,
    warn,
    whole_number,
)
from .._engine import Layout, SeedLayout, Space
from .._graph import (
    Cutter,
    InnerColumn,
    InnerGraph,
    Source,
    aligned_with,
    held_out_splits,
    matches,
    reverses,
    sharing_rows,
)
from .folding import cannot_fold, check_foldable, rows_key
from .options import Negatives, Sampling, chosen_columns, fanouts_of
from .probes import Probe, probe_copy, probe_folded_sources, probe_sources
from .seeds import Seeds, check_same_rows, given, per_seed


@dataclass(frozen=True, eq=False)
class Lookup:
    """A field of each batch: the rows of `column` that the sampled array `rows` names."""

    key: str
    rows: str
    space: Space | None
    column: InnerColumn

    def for_engine(self) -> tuple[str, str, str, _core.Table]:
        return (
            self.key,
            self.rows,
            json.dumps(self.space and self.space.as_json()),
            self.column.table(),
        )


@dataclass(frozen=True)
class Hints:
    """What the planner is told."""

    plan: str | None
    epochs: int | None

    @classmethod
    def of(cls, plan: str | None, epochs: int | None) -> "Hints":
        plan = one_of(plan, "plan", [None, "direct", "sweep"])
        return cls(plan, None if epochs is None else whole_number(epochs, "epochs", 1, 2**31))

    def for_engine(self, tier_bytes: int) -> str:
        return json.dumps({"plan": self.plan, "epochs": self.epochs, "tier_bytes": tier_bytes})


class Request:
    def __init__(
        self, graph: InnerGraph, sets: list[Seeds], options: Sampling, shared: Mapping[Owner, Any]
    ) -> None:
        """`shared` has the relations that PyG samples without a copy, with any `edge_index`."""
        if not sets or len({seeds.of for seeds in sets}) < len(sets):
            raise InputError("the seeds must name at least one type, and each only once.")
        self.graph, self.sets, self.options = graph, sets, options
        self._shared = shared
        self.is_links = not isinstance(sets[0].of, str)
        options.check(self.is_links)
        counts = {seeds.of: seeds.count for seeds in sets}
        if options.aligned and len(set(counts.values())) > 1:
            raise InputError(f"aligned seeds must be equally many, but there are: {counts}.")
        if options.aligned and self.is_links:
            check_same_rows(graph, sets)
        self.count = sets[0].count if options.aligned else sum(counts.values())
        self.tables: list[InnerColumn] = []
        self.lookups: list[Lookup] = []
        #: The names of the edge splits that are kept out of message passing.
        self.held_out: set[str] = set()
        #: The lookups whose rows are in the user's memory, which the engine must not read.
        self.taken: list[Lookup] = []
        #: The field's key, the key of its ids, and how to cut it, for what is no column.
        self.cuts: list[tuple[str, str, Cutter]] = []
        #: The user's arrays that the engine has copies of, and whether a pass under way follows
        #: each.
        self.watches: list[tuple[Watch, bool]] = []
        #: For the arrays that are too large for a watch to read before every batch.
        self.probes: list[Probe] = []
        self._times: list[InnerColumn] = []
        self.negatives = (
            None if options.neg_sampling is None else Negatives.of(options.neg_sampling)
        )
        self._without_e_id: list[int] = []
        self._seed_layouts: list[SeedLayout] = []
        self.description = self._describe()
        self.layout = Layout(
            graph.typed,
            tuple(graph.node_types),
            tuple(graph.relations),
            bool(options.layers),
            self.negatives.mode if self.negatives else None,
            tuple(self._without_e_id),
            tuple(self._seed_layouts),
        )
        self._add_columns()
        self._describe_fold()
        self._probe_shared()
        self._check_limits()

    def _describe_fold(self) -> None:
        graph, read = self.graph, {of.rows.split("/")[1] for of in self.lookups}

        def listed(letter: str, count: int) -> list[bool]:
            """Probes and feature stores, which only a PyG object has, read the members too."""
            return [graph.has_own_ids or f"{letter}{at}" in read for at in range(count)]

        if self.options.fold:
            self.description["fold"] = {
                "reduction": self.options.fold,
                "lists_nodes": listed("n", len(graph.node_types)),
                "lists_edges": listed("e", len(graph.relations)),
            }

    def _check_limits(self) -> None:
        for lookup in self.lookups:
            check_row(lookup.column.label, lookup.column.shape, lookup.column.itemsize)
        options, negatives = self.options, self.negatives
        seeds = min(int(options.batch_size), self.count) * (
            len(self.sets) if options.aligned else 1
        )
        drawn = math.ceil(seeds * negatives.amount) if negatives else 0
        if negatives and negatives.mode == "binary":
            drawn *= 2
        fanouts = [count for of in self.description["relations"] for count in of["fanouts"]]
        widest = max(fanouts, default=0) if options.replace else 0
        check_batch(seeds * (1 + self.is_links) + drawn, widest)

    def open(self, hints: str, lookups: list[Lookup] | None = None) -> _core.Loader:
        if lookups is None:
            taken = set(self.taken)
            lookups = [of for of in self.lookups if of not in taken]
        return _core.Loader.sampling(
            self.graph.store.core,
            json.dumps(self.description),
            [column.table() for column in self.tables],
            [lookup.for_engine() for lookup in lookups],
            hints,
        )

    def _live(self, value: Any, label: str) -> Any:
        """An argument with its arrays as columns that show their present values."""
        if isinstance(value, Mapping):
            return {name: self._live(own, label) for name, own in value.items()}
        if (is_tensor(value) or isinstance(value, np.ndarray)) and dtype_of(value) is not None:
            return InnerColumn(self.graph.store, LiveArray.of(value, label), label)
        return value

    def _watch(self, column: InnerColumn | None, within_pass: bool = True) -> None:
        if column is not None and isinstance(column.source, LiveArray):
            self.watches.append((Watch(column.source), within_pass))

    def _probe(self, column: InnerColumn, ids: str) -> None:
        if isinstance(column.source, LiveArray) and column.nbytes > SMALL_BYTES:
            self.probes.append(partial(probe_copy, column, ids))

    def _probe_shared(self) -> None:
        graph, relations = self.graph, self.description["relations"]
        # Their edges are mixed with another relation's.
        mixed = {of for at in self._without_e_id for of in (at, relations[at]["mirror"])}
        for relation, edge_index in self._shared.items():
            if (at := graph.number(relation)) in mixed:
                continue
            fold = self.options.fold
            for table in (relations[at]["time"], relations[at]["weight"]):
                if table is not None:
                    self._probe(self.tables[table], f"fold/e{at}/rows" if fold else f"e{at}/e_id")
            # PyG keeps the tensor that it was given, so it sees none that has taken its place.
            is_kept = edge_index is graph.storage(relation).get("edge_index")
            if is_kept and shape_of(edge_index) == (2, graph.count(relation)):
                sources = LiveArray.of(plain(edge_index)[0], "edge_index")
                keys = (f"e{at}", f"n{graph.number(relation[0])}")
                rows = 2 if relations[at]["mirror"] == at else 1
                self.probes.append(
                    partial(probe_folded_sources, sources, keys, fold)
                    if fold
                    else partial(probe_sources, sources, keys, rows)
                )

    def _table(self, column: InnerColumn | None) -> int | None:
        if column is not None:
            self.tables.append(column)
        return None if column is None else len(self.tables) - 1

    def _seed_table(self, source: Source | None) -> int | None:
        return (
            None if source is None else self._table(InnerColumn(self.graph.store, source, "seeds"))
        )

    def _number(
        self, column: InnerColumn | None, what: str, within_pass: bool = True
    ) -> int | None:
        """A table with one number in each row."""
        if column is not None and math.prod(column.shape[1:]) != 1:
            raise InputError(f"{column.label}: has shape {column.shape}; a {what} is one number.")
        if column is not None and what == "time":
            self._times.append(column)
        self._watch(column, within_pass)
        return self._table(column)

    def _attribute(self, name: str | None, owners: list[Any], what: str) -> list[int | None]:
        """The table of the column `name` for each owner that has it."""
        has = [name in self.graph.columns(owner) for owner in owners]
        if name is not None and not any(has):
            known = dict.fromkeys(own for owner in owners for own in self.graph.columns(owner))
            raise unknown(f"column for {what}s", name, known)
        # PyG never looks again at the time or weight of an edge that it has sorted. Learned ones
        # change at every step, and their index is too slow to make for every batch.
        return [
            self._number(
                self.graph.column(str(name), owner),
                what,
                isinstance(owner, str) or owner in self._shared,
            )
            if found
            else None
            for owner, found in zip(owners, has, strict=True)
        ]

    def _describe(self) -> dict[str, Any]:
        graph, options, negatives = self.graph, self.options, self.negatives
        hops, fanouts = fanouts_of(graph, options.fanout, options.shared_fanout)
        self.hops = hops
        times = self._attribute(options.time_attr, [*graph.node_types, *graph.relations], "time")
        weights = self._attribute(options.weight_attr, graph.relations, "weight")
        relations = [
            {"fanouts": own, "time": time, "weight": weight, "held_out": [], "mirror": None}
            for own, time, weight in zip(
                fanouts, times[len(graph.node_types) :], weights, strict=True
            )
        ]
        self._hold_out(relations)
        if options.shape == "bidirectional":
            self._mirror(relations)
        return {
            "seeds": self._seeds(),
            "aligned": bool(options.aligned),
            "batch_size": int(options.batch_size),
            "shuffle": bool(options.shuffle),
            "drop_last": bool(options.drop_last),
            "hops": hops,
            "relations": relations,
            "node_times": times[: len(graph.node_types)],
            "shared_fanout": bool(options.shared_fanout),
            "replace": bool(options.replace),
            "disjoint": bool(options.disjoint) or options.time_attr is not None,
            "layers": bool(options.layers),
            "subgraph": options.shape,
            "time": None if options.time_attr is None else self._time_rule(),
            "negatives": negatives
            and {
                "triplet": negatives.mode == "triplet",
                "amount": float(negatives.amount),
                "filter": bool(options.filter_negatives),
            },
        }

    def _time_rule(self) -> dict[str, Any]:
        is_float = any(of.dtype.kind == "f" or is_bfloat16(of.dtype) for of in self._times)
        window = self.options.time_window
        return {
            "last": self.options.temporal_strategy == "last",
            "strict": bool(self.options.strict_time),
            "window": None if window is None else float(window) if is_float else int(window),
            "float": is_float,
        }

    def _hold_out(self, relations: list[dict[str, Any]]) -> None:
        graph, splits = self.graph, {seeds.split if self.is_links else None for seeds in self.sets}
        for split in held_out_splits(graph, self.options.held_out, splits):
            rows = self._table(graph.split_ids(split.name, split.relation))
            self.held_out.add(split.name)
            for at, by in split.matches(graph):
                hidden = {"rows": rows, "of": graph.number(split.relation), "by": by}
                relations[at]["held_out"].append(hidden)

    def _mirror(self, relations: list[dict[str, Any]]) -> None:
        graph = self.graph
        for at, relation in enumerate(graph.relations):
            src, _, dst = relation
            opposite = graph.relations_named((dst, src))
            found = reverses(graph, relation) or ([relation] if src == dst else opposite)
            if len(found) != 1:
                warn(f"{relation!r} has no one reverse relation, so it stays directional.")
                continue
            relations[at]["mirror"] = graph.number(found[0])
            if found[0] not in sharing_rows(graph, relation):
                self._without_e_id.append(at)

    def _seeds(self) -> list[dict[str, Any]]:
        graph, options, described = self.graph, self.options, []
        label = "edge_label_time" if self.is_links else "input_time"
        times = per_seed(graph, self.sets, self._live(getattr(options, label), label), label)
        labels = per_seed(
            graph, self.sets, self._live(options.edge_label, "edge_label"), "edge_label"
        )
        # Aligned seeds hide their own rows.
        seeded = {of.of for of in self.sets if options.aligned}
        by_id = [of.of for of in self.sets if isinstance(of.of, tuple) and of.pairs is None]
        aligned = aligned_with(graph, by_id, seeded) if options.exclude_targets else {}
        for at, (seeds, (time, by_row)) in enumerate(zip(self.sets, times, strict=True)):
            shown = time is not None or self.is_links
            if time is None and options.time_attr is not None:
                if seeds.pairs is not None or options.time_attr not in graph.columns(seeds.of):
                    raise InputError(
                        f"the seeds{graph.whose(seeds.of)} have no time. Give {label}."
                    )
                time = graph.column(options.time_attr, seeds.of)
            when = time is not None and {
                "by_row" if by_row else "by_position": self._number(time, "time")
            }
            if when and shown:
                self._probe(time, f"s{at}/rows" if by_row else f"s{at}/input_id")
            kind: dict[str, Any]
            if isinstance(seeds.of, str):
                kind = {"nodes": graph.number(seeds.of)}
            else:
                kind = {"links": self._links(seeds, seeds.of, aligned.get(seeds.of, []))}
            rows = self._seed_table(seeds.rows)
            described.append(
                {"count": seeds.count, "rows": rows, "time": when or None, "kind": kind}
            )
            dtype = to_numbers(np.empty(0, time.dtype)).dtype.name if when and shown else None
            shift = self._add_labels(at, seeds, *labels[at])
            self._seed_layouts.append(SeedLayout(seeds.of, seeds.from_mask, dtype, shift))
        return described

    def _links(
        self, seeds: Seeds, relation: RelationName, aligned: list[RelationName]
    ) -> dict[str, Any]:
        graph, negatives, weights = self.graph, self.negatives, []
        for name, node_type in (("src_weight", relation[0]), ("dst_weight", relation[2])):
            value, count = (
                self._live(getattr(negatives, name, None), name),
                graph.count(node_type),
            )
            column = None
            if value is not None:
                named = isinstance(value, str)
                column = graph.column(value, node_type) if named else given(graph, value, name)
                low, high = _bounds(column) or (0, 0)
                if len(column) != count or not (low >= 0 and 0 < high < math.inf):
                    raise InputError(
                        f"{name} needs a finite weight, 0 or more, for each of the {count} "
                        f"nodes{graph.whose(node_type)}, and one above 0."
                    )
            weights.append(self._number(column, "weight"))
        hidden = self.options.exclude_targets
        links: dict[str, Any] = {
            "src": graph.number(relation[0]),
            "dst": graph.number(relation[2]),
            "relation": graph.number(relation) if graph.has(relation) else None,
            "pairs": self._seed_table(seeds.pairs),
            "hides": matches(graph, relation, seeds.pairs is None) if hidden else [],
            "weights": weights,
        }
        if aligned:
            links["aligned"] = [(graph.number(of), matches(graph, of, True)) for of in aligned]
        return links

    def _add_labels(self, at: int, seeds: Seeds, labels: InnerColumn | None, by_row: bool) -> bool:
        """Returns whether they go up by one, to leave 0 for the negatives."""
        if labels is None:
            return False
        if self.negatives and self.negatives.mode == "triplet":
            raise InputError("triplet negatives have no labels. Leave edge_label out.")
        space = self.graph.space(seeds.of) if by_row else None
        self._look_up(f"s{at}", "edge_label", "rows" if by_row else "input_id", space, labels)
        # Each batch takes its labels as they are. Only their shift depends on all of them.
        self._watch(labels, within_pass=False)
        if not self.negatives:
            return False
        # A column's minimum is taken over all its rows, so that every split is shifted alike.
        bounds = _bounds(labels)
        return bool(bounds and bounds[0] == 0)

    def _add_columns(self) -> None:
        graph = self.graph
        owners: list[Owner] = [*graph.node_types, *graph.relations]
        available = {
            of: list(dict.fromkeys([*graph.columns(of), *graph.cutters(of)])) for of in owners
        }
        chosen = chosen_columns(available, graph, self.options.columns)
        named = {of: self._fields_of(of, chosen[of], available[of]) for of in owners}
        seeded = {seeds.of: at for at, seeds in enumerate(self.sets)}
        targets = {
            of: self._targets(self.sets[seeded[of]], named[of]) for of in owners if of in seeded
        }
        own_fields, without_e_id = self._own_fields(targets), set(self._without_e_id)
        for owner in owners:
            space, cutters = graph.space(owner), graph.cutters(owner)
            for field, name in targets.get(owner, {}).items():
                self._look_up(f"s{seeded[owner]}", field, "rows", space, graph.column(name, owner))
            if isinstance(owner, str):
                group, ids = f"n{graph.number(owner)}", "n_id"
            elif (at := graph.number(owner)) in without_e_id:
                continue
            else:
                group, ids = f"e{at}", "e_id"
            own = own_fields[owner]
            # A `Data`'s own ids replace those that the rest is gathered by, so they come last.
            for field, name in sorted(named[owner].items(), key=lambda item: item[0] == ids):
                if field not in own and name in cutters:
                    if self.options.fold:
                        what = "no plain array of numbers on the CPU, or requires grad"
                        raise cannot_fold(f"column {name!r}{graph.whose(owner)}", what)
                    self.cuts.append((f"{group}/{field}", f"{group}/{ids}", cutters[name]))
                elif field not in own:
                    self._look_up(group, field, ids, space, graph.column(name, owner))

    def _look_up(
        self, group: str, field: str, ids: str, space: Space | None, column: InnerColumn
    ) -> None:
        rows = f"{group}/{ids}"
        if self.options.fold and group[0] != "s":
            check_foldable(field, column.label, column.dtype, column.shape)
            rows = rows_key(group, column.dtype)
        self.lookups.append(Lookup(f"{group}/{field}", rows, space, column))
        if isinstance(column.source, LiveArray):
            self.taken.append(self.lookups[-1])

    def _fields_of(self, owner: Owner, names: list[str], known: list[str]) -> dict[str, str]:
        """The column behind each field."""
        graph, of_nodes, fields = self.graph, isinstance(owner, str), {}
        for name in names:
            if not is_reserved(name, of_nodes, graph.typed):
                fields[name] = name
            elif not graph.has_own_ids:
                fields[field := free_name(name, known)] = name
                warn(
                    f"batches have their own {name}, so the column {name!r}{graph.whose(owner)} "
                    f"comes as {field}. Import the graph again to rename it."
                )
            elif name == ("n_id" if of_nodes else "e_id"):
                fields[name] = name
        return fields

    def _targets(self, seeds: Seeds, fields: dict[str, str]) -> dict[str, str]:
        """The seed edges' own columns: `edge_attr` as `edge_label_attr`, and so on."""
        if not self.is_links or seeds.pairs is not None:
            return {}
        targets = {
            "edge_label_" + field.removeprefix("edge_"): name for field, name in fields.items()
        }
        return {
            field: name
            for field, name in targets.items()
            if not {name, field} & {*TARGET_FIELDS, "e_id"}
            and name not in self.graph.cutters(seeds.of)
        }

    def _own_fields(self, targets: dict[Owner, dict[str, str]]) -> dict[Owner, set[str]]:
        """The fields that only some requests have, in place of any column of the same name."""
        own: dict[Owner, set[str]] = defaultdict(set)
        for name in self.graph.node_types if self.description["disjoint"] else ():
            own[name].add("batch")
        for relation in self.graph.relations if self.options.fold else ():
            own[relation].add("num_folded")
        for seeds in self.layout.seeds:
            times = [] if seeds.time_dtype is None else ["seed_time"]
            if self.layout.negatives == "triplet":
                # PyG's batches have them on the node types.
                for owner in (seeds.of, seeds.of[0], seeds.of[2]):
                    own[owner].update(TRIPLET_FIELDS, times)
            own[seeds.of].update(
                [*TARGET_FIELDS, *targets.get(seeds.of, ())] if self.is_links else times
            )
        if self.graph.typed:
            return own
        shared = set().union(*own.values())
        return defaultdict(lambda: shared)

    def warn_of_dead_ends(self) -> None:
        graph = self.graph
        reached = {r[2] for r in graph.relations if graph.count(r)}
        seeded = (s.of if isinstance(s.of, tuple) else (s.of,) for s in self.sets if s.count)
        for name in dict.fromkeys(of[end] for of in seeded for end in (0, -1)):
            if self.hops and name not in reached:
                what = f"{name!r} nodes" if graph.typed else "the nodes"
                warn(
                    f"no edge points into {what}, so these seeds get no neighbours. Import the "
                    "graph with --undirected, or apply PyG's ToUndirected."
                )


def _bounds(column: InnerColumn) -> tuple[Any, Any] | None:
    """Its least and its greatest number, which are NaN if any is. `None` if it has none."""
    found = []
    for chunk in map(to_numbers, column.chunks()):
        found += [chunk.min(), chunk.max()] if chunk.size else []
    return (np.min(found), np.max(found)) if found else None
