"""Which tables make the graph, and what their columns mean."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..._base import InputError, RelationName

#: A column's name, or its position counted from 1.
Ref = str | int

_CHOICES = {"decimal": (".", ","), "dates": ("dmy", "mdy", "ymd", "excel")}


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
    #: Whether ids like NULL and 2.0 stand for themselves.
    verbatim: bool | None = None

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in (None, *choices):
                raise InputError(f"{name} is {getattr(self, name)!r}. Choose one of {choices}.")
        named = {"tab": "\t", "\\t": "\t", "space": " "}.get(self.delimiter or "", self.delimiter)
        if named is not None and (len(named.encode()) != 1 or named in '"\r\n'):
            raise InputError(f"delimiter is {named!r}. Give one character, 'tab' or 'space'.")
        object.__setattr__(self, "delimiter", named)
        try:
            "a".encode(self.encoding or "ascii")
        except LookupError:
            raise InputError(
                f"unknown encoding {self.encoding!r}. Use a name like cp1250."
            ) from None


@dataclass(frozen=True)
class SplitFile:
    file: Path
    id: Ref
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
    categories: list[Ref] = field(default_factory=list)
    #: Between the categories of one cell.
    separator: str | None = None
    label: Ref | None = None
    time: Ref | None = None
    #: Each is kept as a column of its own.
    columns: list[Ref] = field(default_factory=list)
    split: Split | None = None
    #: What an empty feature or time becomes.
    fill: float | None = None

    def refs(self) -> list[Ref]:
        lone = [ref for ref in (self.label, self.time, self.split) if isinstance(ref, str | int)]
        return [*self.features, *self.categories, *self.columns, *lone]


@dataclass
class NodeTable:
    name: str
    file: Path
    reading: Reading
    id: Ref
    fields: Fields


@dataclass
class EdgeRelation:
    name: RelationName
    src: Ref
    dst: Ref
    fields: Fields
    undirected: bool = False


@dataclass
class EdgeTable:
    file: Path
    reading: Reading
    #: What becomes of a row with an end that is no node: "error", "drop" or "add".
    unknown: str
    #: Row i of each is the same row of the table.
    relations: list[EdgeRelation]


@dataclass
class Schema:
    typed: bool
    nodes: list[NodeTable]
    edges: list[EdgeTable]
