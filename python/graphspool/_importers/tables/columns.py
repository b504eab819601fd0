"""The columns of one node type or relation, gathered batch by batch in the work folder."""

import math
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._arrays import FileArray
from ..._base import InputError, bar, to_numbers
from ..like import OldColumn
from ..spec import Context, Source
from ..work import Appender, partition, pieces, read_rows, row_ranges
from .cells import Batch, Cells, first, is_list, is_text
from .reader import Table
from .schema import Fields, RandomSplit, TimeSplit, seconds

MAX_CATEGORIES = 4096
MAX_CLASSES = 1 << 18
#: float32 holds every whole number below this, so larger ones (times, mostly) stay float64.
_FLOAT32_EXACT = 2**24
_FLOAT64_EXACT = 2**53
_SPLIT_NAMES = {"valid": "val", "validation": "val", "dev": "val", "training": "train",
                "testing": "test"}  # fmt: skip


def column_name(name: str) -> str:
    return re.sub(r"\W+", "_", name.casefold()).strip("_") or "column"


def _floats(numbers: pa.Array) -> np.ndarray:
    return numbers.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _first_long_integer(cells: Cells, rows: np.ndarray) -> int:
    """The first cell with a whole number that float64 may round, or -1. `rows` are its values."""
    values = cells.values
    is_long = (abs(rows.astype(np.float64)) >= _FLOAT64_EXACT).reshape(len(values), -1).any(axis=1)
    if is_text(values):
        grouped = r"\d{1,3}([^\d]\d{3}){5,}"
        pattern = rf"(^|[^\d.])(\d{{16,}}|{grouped})($|[^\d.eE])"
        return first(pc.and_(pa.array(is_long), pc.match_substring_regex(values, pattern)))
    is_float = pa.types.is_floating(values.type.value_type if is_list(values) else values.type)
    return -1 if is_float else first(pa.array(is_long))


class Numbers:
    """One column of numbers, dates or lists: int64 for as long as that holds it."""

    def __init__(
        self, table: Table, column: int, role: str, fill: float | None, old: OldColumn | None
    ) -> None:
        self.table, self.column, self.role, self.fill = table, column, role, fill
        self.values = table.values(column, role == "time")
        #: Floats stay floats in a month whose values happen to be whole.
        self.old_float = old.dtype if old and "float" in old.dtype and role != "time" else None
        self.out = Appender(table.context, np.float64 if self.old_float else np.int64)
        self.empty, self.least, self.largest = 0, 0.0, 0.0
        self.written_whole = self.is_whole = True
        #: What to raise if the column becomes floats.
        self.too_long: InputError | None = None
        if self.values.kind == "date":
            table.note(f"read {table.names[column]!r} as dates, in seconds since 1970 (UTC)")

    def add(self, batch: Batch) -> None:
        cells = batch[self.column]
        numbers = self.values.read(cells)
        is_integer = pa.types.is_integer(numbers.type)
        if is_integer and self.role != "label" and isinstance(self.fill, int):
            self.empty += numbers.null_count
            numbers = numbers.fill_null(self.fill)
        if is_integer and not numbers.null_count:
            rows = numbers.to_numpy()
        else:
            self.out.convert(np.float64)
            rows = _floats(numbers)
            if (blank := np.isnan(rows)).any():
                if self.role == "time" and self.fill is None:
                    cause = "gives no time. Give it one, or set `fill` in a TOML file."
                    raise cells.error(int(blank.argmax()), cause)
                self.empty += int(blank.sum())
                rows = rows if self.fill is None else np.where(blank, self.fill, rows)
            self.written_whole &= is_integer or bool(blank.all())
            self.is_whole = self.is_whole and not (np.floor(rows) < rows).any()
        finite = np.isfinite(rows)
        finite_rows = rows if finite.all() else rows[finite]
        self.least = min(self.least, float(finite_rows.min(initial=0)))
        self.largest = max(self.largest, float(finite_rows.max(initial=0)))
        self._check_digits(cells, rows)
        self.out.add(rows.reshape(-1, self.values.width) if self.values.width else rows)

    def _check_digits(self, cells: Cells, rows: np.ndarray) -> None:
        is_large = max(-self.least, self.largest) >= _FLOAT64_EXACT
        if is_large and not self.too_long and (at := _first_long_integer(cells, rows)) >= 0:
            self.too_long = cells.error(
                at, "would lose digits: a column with an empty cell, a fraction or a number beyond "
                "int64 is stored as floats. Fill or correct such cells (in TOML, set `fill`), or "
                "leave the column out (see --columns).",
            )  # fmt: skip
        if self.too_long and self.out.dtype == np.float64:
            raise self.too_long

    def finish(self) -> FileArray:
        out, blank = self.out, "NaN" if self.fill is None else self.fill
        size, name = max(-self.least, self.largest), self.table.names[self.column]
        is_time = self.values.kind == "date" or self.table.is_timelike(self.column)
        if out.dtype == np.float64 and self.old_float != "float64":
            are_classes = self.written_whole and self.least >= 0 and not self.old_float
            if self.role == "label" and are_classes:
                out, blank = Appender(out.context, np.int64), -1
                for rows in pieces(out.context, self.out.array):
                    out.add(np.nan_to_num(rows, nan=-1))
            elif self.role == "time":
                out.convert(np.int64 if self.is_whole and size < 2**63 else np.float64)
            elif size < _FLOAT32_EXACT and not is_time:
                out.convert(np.float32)
        if self.empty:
            self.table.note(f"{self.empty:,} empty cells in {name!r} became {blank}")
        return out.array


class Categories:
    """A column of names, each row with any number of them. They are numbered in sorted order,
    after those of `old`."""

    def __init__(
        self,
        table: Table,
        column: int,
        most: int,
        separator: str | None = None,
        old: OldColumn | None = None,
        verbatim: bool = False,
    ) -> None:
        """With `verbatim`, NA and the like are names."""
        self.table, self.column, self.most, self.separator = table, column, most, separator
        self.old, self.verbatim = old, verbatim
        self.seen, self.empty = pa.array([], pa.string()), 0
        self.counts = Appender(table.context, np.int32)
        self.codes = Appender(table.context, np.int32)

    def add(self, batch: Batch) -> None:
        cells = batch[self.column]
        rows, names = self.table.categories(cells, self.separator, self.verbatim)
        self.seen = pc.unique(pa.concat_arrays([self.seen, pc.unique(names)]))
        codes = pc.index_in(names, self.seen)
        if len(self.seen) > self.most:
            raise cells.error(
                int(rows[first(pc.equal(codes, self.most))]),
                f"is one more than the {self.most:,} different values that it may have. Make the "
                "column a node type, or leave it out.",
            )
        counts = np.bincount(rows, minlength=len(cells.values))
        self.empty += int((counts == 0).sum())
        self.counts.add(counts)
        self.codes.add(codes.to_numpy())

    def names(self) -> list[str]:
        names = self.seen.to_pylist()
        spellings: dict[str, str] = {}
        for name in sorted(names):
            plain = name.casefold().removesuffix(".0").rstrip(".")
            if (other := spellings.setdefault(plain, name)) != name:
                self.table.note(f"{other!r} and {name!r} count as different values")
                break
        is_numeric = all(re.fullmatch(r"-?[0-9]{1,30}", name) for name in names)
        names.sort(key=lambda name: (int(name) if is_numeric else 0, name))
        if self.old is None or self.old.names is None:
            return names
        known, source = set(self.old.names), repr(self.table.names[self.column])
        new = [name for name in names if name not in known]
        if self.old.has_places:
            _note_left_out(self.table, new, f"values of {source}")
            return self.old.names
        if new:
            self.table.note(f"{len(new):,} new values of {source} follow the old: {_some(new)}")
        return self.old.names + new

    def read(self, ranges: list[tuple[int, int]]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each of consecutive ranges: the row within it, and the number, of every name."""
        rank = pc.index_in(self.seen, pa.array(self.names(), pa.string())).fill_null(-1).to_numpy()
        if self.empty:
            name = self.table.names[self.column]
            others = "" if self.verbatim else ", NA or the like (see --verbatim)"
            self.table.note(f"{self.empty:,} rows of {name!r} have nothing{others}")
        done = 0
        for start, stop in ranges:
            rows = np.repeat(np.arange(stop - start), read_rows(self.counts.array, start, stop))
            codes = rank[read_rows(self.codes.array, done, done + len(rows))]
            yield rows[codes >= 0], codes[codes >= 0]
            done += len(rows)

    def finish(self) -> FileArray:
        """Each row's number or -1; or, if some row has several, a flag for every name."""
        context, width = self.table.context, len(self.names())
        several = any(counts.max() > 1 for counts in pieces(context, self.counts.array))
        if self.old and several and not self.old.has_places:
            raise InputError(
                f"{self.table.source}: a cell of {self.table.names[self.column]!r} has several "
                "names, and in the old store each has one. Correct it, or leave --like out."
            )
        several = self.old.has_places if self.old else several
        out = Appender(context, np.float32 if several else np.int64)
        ranges = list(row_ranges(context, self.counts.rows, 4 * width if several else 8))
        for (start, stop), (rows, codes) in zip(ranges, self.read(ranges), strict=True):
            if several:
                out.add(_flags(stop - start, width, rows, codes))
            else:
                numbers = np.full(stop - start, -1)
                numbers[rows] = codes
                out.add(numbers)
        return out.array


def _some(names: list[str]) -> str:
    return ", ".join(map(repr, names[:5])) + ", ..." * (len(names) > 5)


def _note_left_out(table: Table, names: list[str], what: str) -> None:
    if names:
        table.note(
            f"left out {len(names):,} new {what}, to keep the old store's width: {_some(names)}"
        )


def _flags(count: int, width: int, rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
    flags = np.zeros((count, width), np.float32)
    flags[rows, codes] = 1
    return flags


class Features:
    """Numbers, lists and arrays side by side, and then a flag for each category, as float32."""

    def __init__(
        self, table: Table, fields: Fields, taken: list[int], old: OldColumn | None, noun: str
    ) -> None:
        self.table, self.fill, self.empty = table, fields.fill, 0
        self.old_names, self.arrays, self.noun = old.names if old else None, fields.arrays, noun
        categories = table.columns(fields.categories)
        named = {table.column(ref) for ref in fields.features if not re.search("[*?]", str(ref))}
        # A pattern leaves out the columns that have another meaning.
        spare = set(taken + categories) - named
        self.numbers = [
            table.values(at) for at in table.columns(fields.features) if at not in spare
        ]
        verbatim = bool(table.reading.verbatim)
        self.categories = [
            Categories(table, at, MAX_CATEGORIES, fields.separator, None, verbatim)
            for at in categories
        ]
        self.out = Appender(table.context, np.float32, (len(self.numbers),))
        self.columns = [part.column for part in self.numbers] + categories

    def add(self, batch: Batch) -> None:
        for categories in self.categories:
            categories.add(batch)
        count = len(next(iter(batch.values())).values)
        parts = [np.empty((count, 0), np.float32)]
        for values in self.numbers:
            numbers = values.read(batch[values.column]).cast(pa.float32(), safe=False)
            parts.append(numbers.to_numpy(zero_copy_only=False).reshape(count, -1))
        self.out.add(self._filled(np.hstack(parts)))

    def _filled(self, rows: np.ndarray) -> np.ndarray:
        blank = np.isnan(rows)
        self.empty += int(blank.sum())
        if self.fill is not None:
            rows[blank] = self.fill
        return rows

    def names(self) -> list[str]:
        """What each place in a row holds. A list is named once, with its length."""
        return self._own_names() if self.old_names is None else self.old_names

    def _own_names(self) -> list[str]:
        names = self.table.names
        lengths = {
            values.column: f"[{values.width}]" * bool(values.width) for values in self.numbers
        }
        flags = [f"{names[c.column]}={name}" for c in self.categories for name in c.names()]
        arrays = [f"array{at + 1}[{math.prod(of.shape[1:])}]" for at, of in enumerate(self.arrays)]
        return [names[at] + length for at, length in lengths.items()] + arrays + flags

    def _old_places(self, old_names: list[str]) -> list[int]:
        """Where each of the old places is in a row. -1 is a category that no row has now."""
        own = self._own_names()
        widths = [values.width or 1 for values in self.numbers]
        widths += [math.prod(array.shape[1:]) for array in self.arrays]
        starts = np.cumsum([0, *widths, *[1] * (len(own) - len(widths))]).tolist()
        prefixes = [f"{self.table.names[part.column]}=".casefold() for part in self.categories]

        def key(name: str) -> str:
            """The letter case of a header does not count, and that of a category does."""
            prefix = next((of for of in prefixes if name.casefold().startswith(of)), None)
            return name.casefold() if prefix is None else prefix + name[len(prefix) :]

        numbers = {key(name): at for at, name in enumerate(own)}
        numbers |= {name: at for at, name in enumerate(own)}
        places: list[int] = []
        for name in old_names:
            if (at := numbers.get(name, numbers.get(key(name)))) is not None:
                places += range(starts[at], starts[at + 1])
            elif key(name).startswith(tuple(prefixes)):
                places.append(-1)
            else:
                raise InputError(
                    f"{self.table.source}: the old store has the {self.noun} {name!r}, and these "
                    f"are {_some(own)}. Describe the same columns, or leave --like out."
                )
        used = set(places)
        new = [name for name, start in zip(own, starts, strict=False) if start not in used]
        _note_left_out(self.table, new, f"{self.noun}s")
        return places

    def finish(self) -> Source:
        made = self._joined(list(map(self._kept_rows, self.arrays)))
        if self.empty:
            advice = ", which a model cannot take: set `fill`" * (self.noun == "feature")
            became = f"NaN{advice}" if self.fill is None else self.fill
            self.table.note(f"{self.empty:,} empty {self.noun}s became {became}")
        return made

    def _kept_rows(self, array: Source) -> Source:
        verdicts = self.table.verdicts
        if array.shape[0] != (count := (verdicts or self.out).rows):
            name = array.path if isinstance(array, FileArray) else "an array among the features"
            raise InputError(
                f"{name}: has {array.shape[0]:,} rows, and {self.table.source} has {count:,}. Give "
                "it one for each row of the table, in that order."
            )
        return partition(self.table.context, array, verdicts.array, 1)[0] if verdicts else array

    def _joined(self, arrays: list[Source]) -> Source:
        if not self.categories and self.names() == self._own_names():
            if not arrays:
                return self.out.array
            is_alone = not self.numbers and [len(array.shape) for array in arrays] == [2]
            if is_alone and self.fill is None:
                return arrays[0]
        context, widths = self.table.context, [len(part.seen) for part in self.categories]
        width = self.out.row_shape[0] + sum(widths) + sum(math.prod(a.shape[1:]) for a in arrays)
        places = None if self.old_names is None else self._old_places(self.old_names)
        out = Appender(context, np.float32, (width if places is None else len(places),))
        ranges = list(row_ranges(context, self.out.rows, 4 * max(width, *out.row_shape)))
        readers = [part.read(ranges) for part in self.categories]
        for start, stop in ranges:
            flags = [
                _flags(stop - start, n, *next(r)) for n, r in zip(widths, readers, strict=True)
            ]
            given = [to_numbers(read_rows(array, start, stop)) for array in arrays]
            given = [self._filled(of.reshape(stop - start, -1).astype(np.float32)) for of in given]
            rows = np.hstack([read_rows(self.out.array, start, stop), *given, *flags])
            out.add(rows if places is None else np.pad(rows, [(0, 0), (0, 1)])[:, places])
        return out.array


def split_rows(context: Context, codes: Any, names: list[str], ids: Any = None) -> dict[str, Any]:
    """The rows with each name, or those rows of `ids`. `codes` yields indices into `names`."""
    plain = (unicodedata.normalize("NFKC", name).casefold().rstrip(".") or name for name in names)
    usual = [_SPLIT_NAMES.get(name, name) for name in plain]
    splits = {name: Appender(context, np.int64) for name in usual}
    done = 0
    for piece in codes:
        stop = done + len(piece)
        rows = np.arange(done, stop) if ids is None else read_rows(ids, done, stop)
        for name, out in splits.items():
            out.add(rows[np.isin(piece, [at for at, other in enumerate(usual) if other == name])])
        done = stop
    return {name: out.array for name, out in splits.items()}


class Gatherer:
    """Everything that `Fields` asks of a table."""

    def __init__(
        self,
        table: Table,
        fields: Fields,
        ends: list[int],
        of_edges: bool,
        old: dict[str, OldColumn],
    ) -> None:
        self.table, self.fields, self.old = table, fields, old
        self.parts: dict[str, Numbers | Categories | Features] = {}
        self.split: Categories | None = None
        self.label_name = "edge_label" if of_edges else "y"
        taken = list(ends)
        if fields.label is not None:
            taken.append(table.column(fields.label))
            self.parts[self.label_name] = self._single(self.label_name, taken[-1], "label", None)
        if fields.time is not None:
            taken.append(table.column(fields.time))
            self.parts["time"] = Numbers(table, taken[-1], "time", fields.fill, None)
        if isinstance(fields.split, str | int):
            taken.append(table.column(fields.split))
            self.split = Categories(table, taken[-1], 64)
        if fields.labels:
            own = Fields(features=fields.labels)
            labels = Features(table, own, taken, old.get(self.label_name), "label")
            if not labels.columns:
                raise InputError(f"{table.source}: `label` matches no free column. Check it.")
            self.parts[self.label_name] = labels
            taken += labels.columns
        self.columns = taken
        if fields.features or fields.categories or fields.arrays:
            name = "edge_attr" if of_edges else "x"
            features = Features(table, fields, taken, old.get(name), "feature")
            if not (features.columns or fields.arrays):
                raise InputError(f"{table.source}: `features` matches no free column. Check it.")
            self.parts[name] = features
            self.columns += features.columns
        for at in table.columns(fields.columns):
            name = column_name(table.names[at])
            if (
                name in self.parts
                or name in ("edge_index", "e_id", "n_id")
                or (of_edges and name in ("x", "y"))
            ):
                name = f"{name}_{at + 1}"
            self.parts[name] = self._single(name, at, "", fields.fill)
            self.columns.append(at)

    def _single(
        self, name: str, column: int, role: str, fill: float | None
    ) -> Numbers | Categories:
        old = self.old.get(name)
        if old.names is not None if old else self.table.kind(column) == "text":
            separator, verbatim = self.fields.separator, bool(self.table.reading.verbatim)
            return Categories(self.table, column, MAX_CLASSES, separator, old, verbatim)
        return Numbers(self.table, column, role, fill, old)

    def add(self, batch: Batch) -> None:
        for part in filter(None, [*self.parts.values(), self.split]):
            part.add(batch)

    def finish(self) -> tuple[dict[str, Source], FileArray | None]:
        """The columns, and the number of each row's split if a column names that."""
        columns: dict[str, Source] = {}
        with bar("writing the columns", len(self.parts), "columns") as progress:
            for name, part in self.parts.items():
                columns[name] = part.finish()
                if isinstance(part, Categories):
                    source = self.table.names[part.column]
                    self.table.note(f"numbered the {len(part.seen):,} values of {source!r}")
                progress.update(1)
        return columns, self.split.finish() if self.split else None

    def names(self) -> dict[str, list[str]]:
        """For each column of classes or features, what its numbers or places stand for."""
        return {name: p.names() for name, p in self.parts.items() if not isinstance(p, Numbers)}

    def splits(self, rows: int, time: Any, codes: Source | None, ids: Any) -> dict[str, Any]:
        """`time` and `codes` are those of the rows that were kept, and `ids` any of their own."""
        splits = self._splits(rows, time, codes, ids)
        for name in (name for name, members in splits.items() if not members.shape[0]):
            self.table.note(f"the split {name!r} is empty")
        return splits

    def _splits(self, rows: int, time: Any, codes: Source | None, ids: Any) -> dict[str, Any]:
        context, split = self.table.context, self.fields.split
        if self.split and codes is not None:
            return split_rows(context, pieces(context, codes), self.split.names(), ids)
        if isinstance(split, TimeSplit):
            starts = [seconds(moment) for moment in split.starts.values()]
            if starts != sorted(starts):
                raise InputError(f"{self.table.source}: `val` must start before `test`. Swap them.")
            codes_of = (np.searchsorted(starts, t, "right") for t in pieces(context, time))
            return split_rows(context, codes_of, ["train", *split.starts], ids)
        if isinstance(split, RandomSplit):
            random, bounds = np.random.default_rng(split.seed), np.cumsum([*split.shares.values()])
            draws = (random.random(stop - start) for start, stop in row_ranges(context, rows, 8))
            codes_of = (np.searchsorted(bounds, draw, "right") for draw in draws)
            return split_rows(context, codes_of, [*split.shares, "train"], ids)
        return {}
