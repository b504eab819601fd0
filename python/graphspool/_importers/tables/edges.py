"""An edge table: the ends and columns of the relations that its rows make."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from ..._arrays import FileArray
from ..._base import NODE, InputError, RelationName, bar
from ..like import old_columns
from ..spec import GraphSpec, RelationSpec, Source
from ..work import Appender, partition, pieces, read_rows, row_ranges
from .cells import Batch
from .columns import MAX_CATEGORIES, Categories, Gatherer
from .numbering import UNKNOWN, Mentions, Numbering, Opener, is_empty
from .schema import Described, EdgeRelation, EdgeTable, Place


@dataclass(frozen=True)
class _Relation:
    plan: EdgeRelation
    ends: list[Mentions]
    gatherer: Gatherer
    #: Each row's relation, if a column names it.
    names: Categories | None


class EdgeRows:
    def __init__(self, plan: EdgeTable, types: dict[str, Numbering], open_table: Opener) -> None:
        refs = [ref for r in plan.relations for ref in (r.src, r.dst, r.named_by, *r.fields.refs())]
        self.table = open_table(plan.file, plan.reading, refs, plan.where)
        self.context, self.unknown, self.count = self.table.context, plan.unknown, 0
        self.ends: dict[tuple[int, str], Mentions] = {}
        self.relations = [self._open(relation, types) for relation in plan.relations]
        #: In adjacency lists, the rows that do more than name a node.
        self.is_edge = Appender(self.context, np.bool_) if plan.reading.adjacency else None
        #: Once it is finished, if it has no edges.
        self.why_empty: str | None = None

    def _open(self, plan: EdgeRelation, types: dict[str, Numbering]) -> _Relation:
        table, (src, _, dst), fields = self.table, plan.name, plan.fields
        others = [plan.named_by, *fields.roles()]
        checked = [bool(types[end].listed_in) and self.unknown == "error" for end in (src, dst)]
        described = Described(fields.kept(), (src, dst), (checked[0], checked[1]))
        columns = table.ends(plan.src, plan.dst, others, described)
        if None in (plan.src, plan.dst):
            table.note("edges run from {!r} to {!r}".format(*(table.names[at] for at in columns)))
        banner = table.banner
        if banner and banner.bipartite and src == dst == NODE and not isinstance(plan.src, Place):
            raise InputError(
                f"{table.source}: its {banner.format} lines say that the ends are two node types. "
                'Name them, as in relation = ["user", "rates", "item"].'
            )
        for column, end in zip(columns, (src, dst), strict=True):
            if (column, end) not in self.ends:
                nodes = types[end]
                is_listed = nodes.listed_in is not None
                if banner and banner.shape and column < 2 and not is_listed:
                    nodes.range, is_listed = max(nodes.range, banner.shape[column]), True
                adds = self.unknown == "add" or not is_listed
                self.ends[column, end] = Mentions(table, column, nodes, adds)
        taken, names, name, like = list(columns), None, plan.name, self.context.like
        if plan.named_by is not None:
            taken.append(table.column(plan.named_by))
            names = Categories(table, taken[-1], MAX_CATEGORIES, verbatim=True)
            # They all have the same columns.
            name = (
                next((of for of in like.row_owners if of[::2] == (src, dst)), name)
                if like
                else name
            )
        gatherer = Gatherer(table, fields, taken, True, old_columns(like, name))
        return _Relation(
            plan, [self.ends[columns[0], src], self.ends[columns[1], dst]], gatherer, names
        )

    def read(self) -> None:
        for batch in self.table.rows([at for of in self.relations for at in of.gatherer.columns]):
            texts = {end: end.ids.read(batch[end.column]) for end in self.ends.values()}
            skip = self._rows_without_ends(batch, texts)
            for end, text in texts.items():
                end.push(text, skip)
            for relation in self.relations:
                relation.gatherer.add(batch)
                if relation.names:
                    relation.names.add(batch)
            self.count += len(skip)

    def _rows_without_ends(self, batch: Batch, texts: dict[Mentions, pa.Array]) -> np.ndarray:
        empty = {end: is_empty(text) for end, text in texts.items()}
        if self.is_edge:
            self.is_edge.add(is_edge := ~is_empty(batch[1].values))
            empty = {end: mask & is_edge for end, mask in empty.items()}
        skip = np.logical_or.reduce(list(empty.values()))
        if self.unknown != "drop" and skip.any():
            row = int(skip.argmax())
            remedy = 'drop such rows with --unknown drop (in TOML, unknown = "drop")'
            cells = batch[next(end.column for end in empty if empty[end][row])]
            raise self.table.no_id(cells, row, f"Give the edge both ends, or {remedy}.")
        return np.asarray(skip)

    def finish(self, spec: GraphSpec) -> None:
        keep, rows = self._kept()
        if not rows:
            self.why_empty = "every row has an unknown end" if self.count else "it has no rows"
            self.why_empty += " that `where` keeps" * bool(self.table.where and not self.count)
        for relation in self.relations:
            self._finish(relation, keep, spec)
        bare = [of.plan.name[1] for of in self.relations if of.plan.fields.split is None]
        if 0 < len(bare) < len(self.relations):
            self.table.note(
                f"{', '.join(bare)} has no split, so loaders do not hide its rows when they hide "
                "those of the file's other relations; give it the same `split` if they should"
            )
        for end in self.ends.values():
            end.numbers().path.unlink()

    def _kept(self) -> tuple[FileArray | None, int]:
        """A mask of the rows that become edges, unless all do, and their number."""
        among, ends = self.is_edge.array if self.is_edge else None, list(self.ends.values())
        may_lack = [end for end in ends if not end.adds or self.unknown == "drop"]
        lacking = {end: row for end in may_lack if (row := end.first_unknown(among)) is not None}
        if lacking and self.unknown != "drop":
            end = min(lacking, key=lacking.__getitem__)
            remedy = 'Correct it, or drop such rows with --unknown drop (in TOML, unknown = "drop")'
            raise end.unknown(lacking[end], f'{remedy}. With "add", such ids become nodes.')
        if not lacking and among is None:
            return None, self.count
        mask, rows, dropped = Appender(self.context, np.bool_), 0, 0
        for start, stop in row_ranges(self.context, self.count, 8):
            known = [read_rows(end.numbers(), start, stop) != UNKNOWN for end in ends]
            mask.add(kept := np.logical_and.reduce(known))
            rows += int(kept.sum())
            dropped += int(read_rows(among, start, stop).sum()) if among else stop - start
        if lacking:
            self.table.note(f"dropped {dropped - rows:,} rows with an unknown or empty end")
        return mask.array, rows

    def _finish(self, relation: _Relation, keep: FileArray | None, spec: GraphSpec) -> None:
        plan, gatherer, banner = relation.plan, relation.gatherer, self.table.banner
        select: Callable[[Source], Sequence[Source]]
        names: list[RelationName] = [plan.name]
        if relation.names:
            names = [(plan.name[0], name, plan.name[2]) for name in relation.names.names()]
            parts = self._parts(relation.names, keep)
            select = partial(partition, self.context, parts=parts, count=len(names))
            indexes = [
                of.T
                for of in partition(self.context, self._pairs(relation.ends), parts, len(names))
            ]
        else:
            select = lambda array: [self._joined([array], keep) if keep else array]  # noqa: E731
            both = self._joined([end.numbers() for end in relation.ends], keep)
            indexes = [dataclasses.replace(both, shape=(2, both.shape[0] // 2))]
        whole, codes = gatherer.finish()
        columns = {name: select(array) for name, array in whole.items()}
        split_codes, value_names = select(codes) if codes else None, gatherer.names()
        for at, (name, index) in enumerate(zip(names, indexes, strict=True)):
            if name in spec.relations:
                raise InputError(
                    f"{self.table.source}: relation {name} is in another table too. Name all its "
                    "files in one `file`."
                )
            made = spec.relations[name] = RelationSpec(index, undirected=plan.undirected)
            made.columns = {column: parts[at] for column, parts in columns.items()}
            own_codes = split_codes[at] if split_codes else None
            made.splits = gatherer.splits(index.shape[1], made.columns.get("time"), own_codes, None)
            if banner and banner.symmetric and not plan.undirected:
                made.undirected, made.keeps_repeats = True, banner.format == "KONECT"
            if value_names:
                spec.attributes.setdefault("names", {})["___".join(name)] = dict(value_names)

    def _parts(self, names: Categories, keep: FileArray | None) -> FileArray:
        """The number of each row's relation, or -1 if the row is dropped."""
        out = Appender(self.context, np.int16)
        if (codes := names.finish()).shape[1:]:
            raise InputError(f"{self.table.source}: a row names several relations. Give each one.")
        for piece in pieces(self.context, codes):
            kept = read_rows(keep, out.rows, out.rows + len(piece)) if keep else np.True_
            if (is_unnamed := (piece < 0) & kept).any():
                cells, at = self.table.cell(names.column, out.rows + int(is_unnamed.argmax()))
                raise cells.error(at, "names no relation. Give it one, or remove the row.")
            out.add(np.where(kept, piece, -1))
        return out.array

    def _pairs(self, ends: list[Mentions]) -> FileArray:
        out = Appender(self.context, np.uint32, (2,))
        for start, stop in row_ranges(self.context, self.count, 16):
            out.add(np.stack([read_rows(end.numbers(), start, stop) for end in ends], axis=1))
        return out.array

    def _joined(self, arrays: Sequence[Source], keep: FileArray | None) -> FileArray:
        """The kept rows of each, one after the other."""
        out = Appender(self.context, arrays[0].dtype, arrays[0].shape[1:])
        with bar("copying rows", len(arrays) * self.count, "rows") as progress:
            for array in arrays:
                done = 0
                for rows in pieces(self.context, array):
                    out.add(rows if keep is None else rows[read_rows(keep, done, done + len(rows))])
                    done += len(rows)
                    progress.update(len(rows))
        return out.array
