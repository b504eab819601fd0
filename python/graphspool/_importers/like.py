"""What a new store takes over from the one that it is to be like."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from .._base import InputError, Owner
from .._graph import KIND, InnerColumn, InnerGraph
from .spec import Context, GraphSpec, NodeSpec, RelationSpec
from .work import pieces


@dataclass(frozen=True)
class OldColumn:
    """A column of the old store, as its import made it."""

    #: Of its classes or places.
    names: list[str] | None
    has_places: bool
    dtype: str
    #: `None` if they have been replaced since.
    rows: InnerColumn | None


def old_columns(old: InnerGraph | None, owner: Owner) -> dict[str, OldColumn]:
    if old is None or not old.has(owner):
        return {}
    key = owner if isinstance(owner, str) else "___".join(owner)
    changed = {step.name for step in old.store.manifest.history if step.of == key}
    entry = old.entry(owner)
    return {
        name: OldColumn(
            entry.value_names.get(name),
            len(array.shape) > 1,
            array.dtype,
            None if name in changed else old.column(name, owner),
        )
        for name, array in entry.columns.items()
    }


def check_types(old: InnerGraph, typed: bool, types: Collection[str], has_ids: bool) -> None:
    """Refuses a graph whose nodes cannot be matched to the old ones."""
    if typed != old.typed or not any(map(old.has_node_type, types)):
        own, other = (", ".join(map(repr, names)) for names in (old.node_types, types))
        raise InputError(
            f"{old.store.path}: has the node types {own}, and the new files have {other}. Import "
            "them with the description or the options that made it, or leave --like out."
        )
    if any((of.id_kind is not None) != has_ids for of in old.store.manifest.nodes):
        cause = (
            "was not imported from tables" if has_ids else "has ids, and the new source has none"
        )
        raise InputError(
            f"{old.store.path}: {cause}, so the nodes cannot be matched. Import both from the "
            "same kind of source, or leave --like out."
        )


def conform(spec: GraphSpec, old: InnerGraph, context: Context) -> None:
    """Gives `spec` the old store's nodes, directions and splits."""
    if KIND not in spec.attributes:
        check_types(old, spec.typed, spec.nodes, has_ids=False)
        for name in old.node_types:
            _keep_positions(spec, name, old, context)
    entries = old.store.manifest.relations
    reversed_ = {entries[of.reverse_of].name for of in entries if of.reverse_of is not None}
    for entry in (of for of in entries if of.reverse_of is None):
        if (relation := spec.relations.get(entry.name)) is None:
            spec.notes.append(f"{old.store.path.name} has {entry.name!r}, and this store has not")
        elif entry.symmetric or entry.name in reversed_:
            relation.undirected = True
    owners: list[tuple[Owner, NodeSpec | RelationSpec]]
    owners = [*spec.nodes.items(), *spec.relations.items()]
    for owner, of in owners:
        # A month with no row of some split still has that split.
        for name in old.listed_splits(owner) if of.splits and old.has(owner) else ():
            of.splits.setdefault(name, np.empty(0, np.int64))


def _keep_positions(spec: GraphSpec, name: str, old: InnerGraph, context: Context) -> None:
    """Without ids, a node's number is its position in the source."""
    nodes, least = spec.nodes.setdefault(name, NodeSpec()), old.count(name)
    if nodes.count is None and not nodes.columns:
        nodes.count = max(least, _largest_id(spec, name, context) + 1)
    lengths = [of.shape[0] for of in nodes.columns.values() if of.shape]
    count = max(lengths, default=0) if nodes.count is None else nodes.count
    if count < least:
        raise InputError(
            f"{old.store.path}: has {least:,} nodes{old.whose(name)}, and the new source only "
            f"{count:,}. Keep a row for every old node, in its place, or leave --like out."
        )


def _largest_id(spec: GraphSpec, name: str, context: Context) -> int:
    largest = -1.0
    for ids in spec.nodes[name].splits.values():
        for piece in pieces(context, ids):
            largest = max(largest, ids.shape[0] - 1 if ids.dtype == bool else piece.max(initial=0))
    for relation, of in spec.relations.items():
        ends, own = of.edge_index, [end == name for end in relation[::2]]
        if any(own) and len(ends.shape) == 2 and 2 in ends.shape:
            for piece in pieces(context, ends.T if ends.shape[0] == 2 else ends):
                largest = max(largest, piece[:, own].max())
    # The engine refuses an id that is too large, and says where it is.
    return int(min(largest, 2**32 - 2))
