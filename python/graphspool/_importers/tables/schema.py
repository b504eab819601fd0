"""Which tables make the graph, and what their columns mean."""

import datetime
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..._arrays import is_instance
from ..._base import InputError, RelationName
from ..spec import Source

#: A column's name, or its position counted from 1.
Ref = str | int
#: In place of a relation's name, where a column gives one for each row.
ANY_NAME = "*"
UNKNOWN_CHOICES = ("error", "drop", "add")
#: A column of ids, in the header of a file for Neo4j's or Neptune's bulk loader.
BULK_KEY = re.compile(r"(~id|~from|~to)|[^:]*:(ID|(?i:START_ID|END_ID))(\(.*\))?(\{.*\})?")

_CHOICES = {"decimal": (".", ","), "dates": ("dmy", "mdy", "ymd", "excel")}


class Place(int):
    """A column's position counted from 1, where a plain number might be its name."""


@dataclass(frozen=True)
class Files:
    """Several files, folders or globs that make one table."""

    paths: tuple[Path, ...]

    @property
    def name(self) -> str:
        return Path(str(self)).name

    def __str__(self) -> str:
        return str(self.paths[0]) + f" and {len(self.paths) - 1} more" * (len(self.paths) > 1)


@dataclass(frozen=True, eq=False)
class Frame:
    """A table of pandas, polars or Arrow."""

    value: Any
    name: str

    def __str__(self) -> str:
        return self.name

    def count(self) -> int:
        is_lazy = is_instance(self.value, "pyarrow.dataset", "Dataset")
        return int(self.value.count_rows() if is_lazy else len(self.value))


def is_table(value: Any) -> bool:
    kinds = [("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow.dataset", "Dataset")]
    kinds += [("pyarrow", "Table"), ("pyarrow", "RecordBatch")]
    return any(is_instance(value, *kind) for kind in kinds)


TableSource = Path | Files | Frame


class PathDate(str):
    """A format for `strptime`. It names a column of the date that each file's path has in it."""


@dataclass(frozen=True)
class Condition:
    column: str
    #: "in", "not", "min", "max" or "below".
    test: str
    values: tuple[Any, ...]


def seconds(moment: Any) -> Any:
    """A date as seconds since 1970, in UTC unless it has a zone. Anything else stays as it is."""
    if not isinstance(moment, datetime.date):
        return moment
    if not isinstance(moment, datetime.datetime):
        moment = datetime.datetime.combine(moment, datetime.time())
    return moment.replace(tzinfo=moment.tzinfo or datetime.timezone.utc).timestamp()


@dataclass(frozen=True)
class Banner:
    """What the first lines of a file declare."""

    format: str
    symmetric: bool
    bipartite: bool
    #: Of the matrix, whose ids count from 1.
    shape: tuple[int, int] | None = None
    entries: int | None = None


def option(name: str, value: str) -> str:
    """How to set a reading option, for a message."""
    flag = {"true": f"--{name}", "false": f"--no-{name}"}.get(value, f"--{name} {value}")
    literal = value if value in ("true", "false") else f'"{value}"'
    return f"{flag} (in TOML, {name} = {literal})"


@dataclass(frozen=True)
class Reading:
    """How text is written. `None` is inferred."""

    header: bool | None = None
    delimiter: str | None = None
    encoding: str | None = None
    comments: bool | None = None
    decimal: str | None = None
    dates: str | None = None
    #: Whether ids like NULL and 2.0, and classes like NA, stand for themselves.
    verbatim: bool | None = None
    #: Whether each row is a node and its neighbours.
    adjacency: bool | None = None

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in (None, *choices):
                raise InputError(f"{name} is {getattr(self, name)!r}. Choose one of {choices}.")
        named = {"tab": "\t", "\\t": "\t", "space": " "}.get(self.delimiter or "", self.delimiter)
        if named is not None and (not named or set(named) & set('"\r\n')):
            raise InputError(f"delimiter is {named!r}. Give what parts the cells, or tab or space.")
        object.__setattr__(self, "delimiter", named)
        try:
            "a".encode(self.encoding or "ascii")
        except LookupError:
            raise InputError(
                f"unknown encoding {self.encoding!r}. Use a name like cp1250."
            ) from None


@dataclass(frozen=True)
class SplitFile:
    file: TableSource
    #: By default as in the node table.
    id: Ref | None
    column: Ref


@dataclass(frozen=True)
class TimeSplit:
    #: Where each split after `train` starts: a number, or a date.
    starts: dict[str, Any]


@dataclass(frozen=True)
class RandomSplit:
    #: The share of each split but `train`, which has the rest.
    shares: dict[str, float]
    seed: int


Split = Ref | SplitFile | TimeSplit | RandomSplit


@dataclass
class Fields:
    features: list[Ref] = field(default_factory=list)
    #: Further features, with a row for each of the table's.
    arrays: list[Source] = field(default_factory=list)
    categories: list[Ref] = field(default_factory=list)
    #: Between the categories of one cell.
    separator: str | None = None
    label: Ref | None = None
    #: In its place, several columns of numbers.
    labels: list[Ref] = field(default_factory=list)
    time: Ref | None = None
    #: Each is kept as a column of its own.
    columns: list[Ref] = field(default_factory=list)
    split: Split | None = None
    #: What an empty feature or time becomes.
    fill: float | None = None

    def roles(self) -> list[Ref]:
        """The columns that have a meaning of their own, and so are no ends."""
        return [ref for ref in (self.label, self.time, self.split) if isinstance(ref, str | int)]

    def kept(self) -> list[Ref]:
        return [*self.features, *self.categories, *self.columns, *self.labels]

    def refs(self) -> list[Ref]:
        return [*self.kept(), *self.roles()]


@dataclass(frozen=True)
class Described:
    """What a description says that bears on an edge table's ends."""

    #: The columns that it stores as features and the like.
    kept: list[Ref]
    types: tuple[str, str]
    #: For each end, whether an id that its node table lacks is an error.
    checked: tuple[bool, bool]


@dataclass
class NodeTable:
    name: str
    file: TableSource
    reading: Reading
    id: Ref | None
    fields: Fields
    where: tuple[Condition, ...] = ()


@dataclass
class EdgeRelation:
    name: RelationName
    src: Ref | None
    dst: Ref | None
    fields: Fields
    undirected: bool = False
    #: The column that names each row's relation, if `name` has `ANY_NAME`.
    named_by: Ref | None = None


@dataclass
class EdgeTable:
    file: TableSource
    reading: Reading
    #: What becomes of a row with an end that is no node: "error", "drop" or "add".
    unknown: str
    #: Row i of each is the same row of the table.
    relations: list[EdgeRelation]
    where: tuple[Condition, ...] = ()


@dataclass
class Schema:
    typed: bool
    nodes: list[NodeTable]
    edges: list[EdgeTable]
