"""Checks on the parts of a manifest that only this package reads. The engine checks the rest."""

import math
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

from .._base import MAX_DIMENSIONS, MAX_ROW_BYTES, DamagedError

Json = dict[str, Any]

_ID_KINDS = ("int64", "uint64", "str")
_TIME_DTYPES = (
    "bool",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *(f"float{bits}" for bits in (16, 32, 64)),
)


def damaged(folder: Path, cause: str) -> DamagedError:
    return DamagedError(
        f"{folder / 'manifest.json'}: malformed: {cause}. Restore it from a copy, or make it again."
    )


def without_units(array: Any) -> Json:
    """An array as a spool names it, which is the same before and after its store's upgrade."""
    return {key: value for key, value in array.items() if key != "units"}


def _fits(value: Any, form: Any) -> bool:
    """A form is a type, a value, a tuple of choices, `[item]`, `{str: item}`, or a dict of some."""
    if isinstance(form, type):
        return type(value) is form
    if isinstance(form, tuple):
        return any(_fits(value, choice) for choice in form)
    if isinstance(form, list):
        return isinstance(value, list) and all(_fits(item, form[0]) for item in value)
    if isinstance(form, dict):
        if not isinstance(value, dict):
            return False
        fields = dict.fromkeys(value, form[str]) if str in form else form
        return all(name in value and _fits(value[name], of) for name, of in fields.items())
    return type(value) is type(form) and value == form


def _are_distinct(names: list[Any]) -> bool:
    return len(set(map(repr, names))) == len(names)


def _is_path(text: str) -> bool:
    return bool(text) and "\0" not in text


def check_store(folder: Path, manifest: Json) -> None:
    for cause in _store_faults(manifest):
        raise damaged(folder, cause)


def _store_faults(manifest: Json) -> Iterator[str]:
    nodes, relations = manifest["nodes"], manifest["relations"]
    types = [of["name"] for of in nodes]
    names = [[types[of["src"]], of["name"], types[of["dst"]]] for of in relations]
    if not (_are_distinct(types) and _are_distinct(names)):
        yield "a node type or a relation is listed twice"
    if not manifest["typed"] and (len(nodes) != 1 or len(relations) > 1):
        yield "an untyped graph has one node type and one relation"
    for owner in (*nodes, *relations):
        yield from _array_faults(owner)
    for of in relations:
        if of["reverse_of"] is not None:
            owner = relations[of["reverse_of"]]
            sound = (owner["dst"], owner["src"]) == (of["src"], of["dst"])
            sound &= of["edge_ids"] is not None and owner["ends"] is not None
        else:
            sound = (of["edge_ids"] is None) == (of["ends"] is None)
        if not sound or (of["symmetric"] and of["src"] != of["dst"]):
            yield f"the fields of relation {of['name']!r} disagree"

    forms = {
        "names": {str: {str: [str]}},
        "derived": {str: {str: {"operation": str, "column": str}}},
        "original_ids": {str: _ID_KINDS},
        "same_rows": [[[str]]],
    }
    attributes = manifest["attributes"]
    for name, form in forms.items():
        if name in attributes and not _fits(attributes[name], form):
            yield f"the attribute {name!r} has the wrong form"
    for of in nodes:
        if not _has_sound_ids(of, attributes.get("original_ids", {}).get(of["name"])):
            yield f"the original ids of {of['name']!r} are incomplete"


def _array_faults(owner: Json) -> Iterator[str]:
    groups = [owner.get(group, {}).values() for group in ("columns", "splits", "extras")]
    topology = [owner.get(name) for name in ("offsets", "sources", "edge_ids", "ends")]
    arrays = list(filter(None, [*topology, *(array for group in groups for array in group)]))
    for array in [*arrays, *(of["units"]["crc32c"] for of in arrays if "units" in of)]:
        path, shape = array["file"]["path"], array["shape"]
        place = PurePath(path)
        if not _is_path(path) or (not place.is_absolute() and ".." in place.parts):
            yield f"{path!r} is no file of the store"
        if len(shape) > MAX_DIMENSIONS or math.prod(filter(None, shape)) >= 1 << 60:
            yield f"no array has the shape given for {path}"
    for name, array in owner["columns"].items():
        # Elements, not bytes: `derive` may widen a column, and only loaders then refuse it.
        if math.prod(array["shape"][1:]) > MAX_ROW_BYTES:
            yield f"the rows of column {name!r} are too wide"
    for name, array in owner["splits"].items():
        if array["dtype"] != "int64" or len(array["shape"]) != 1:
            yield f"split {name!r} is no list of ids"


def _has_sound_ids(nodes: Json, kind: str | None) -> bool:
    found = {
        name.removeprefix("original_id_"): [array["dtype"], *array["shape"]]
        for name, array in nodes["extras"].items()
        if name.startswith("original_id_")
    }
    if kind is None:
        return not found
    text = ["uint8", *found.get("text", [])[1:2]]
    count = nodes["count"]
    return found == {"text": text, "offsets": ["uint64", count + 1], "order": ["uint32", count]}


def check_layout(folder: Path, layout: Any) -> None:
    """The `layout` of a spool."""
    lookup = {"key": str, "rows": str, "space": (None, {str: int}), "array": dict}
    seeds = {
        "of": (str, [str]),
        "ids_as_input": bool,
        "time_dtype": (None, *_TIME_DTYPES),
        "shift_labels": bool,
    }
    forms = {
        "typed": bool,
        "nodes": [str],
        "relations": [[str]],
        "layers": bool,
        "negatives": (None, "binary", "triplet"),
        "without_e_id": [int],
        "seeds": [seeds],
        "store": (None, {"path": str, "id": str, "lookups": [lookup]}),
    }
    for name, form in forms.items():
        if not _fits(layout, {name: form}):
            raise damaged(folder, f"the layout's {name!r} is missing, or has the wrong form")
    types, owners = layout["nodes"], [of["of"] for of in layout["seeds"]]
    relations = [*layout["relations"], *(of for of in owners if isinstance(of, list))]
    if not (
        owners
        and all(map(_are_distinct, (types, layout["relations"], owners)))
        and all(of in types for of in owners if isinstance(of, str))
        and all(len(of) == 3 and of[0] in types and of[2] in types for of in relations)
        and (layout["typed"] or len(types) == 1)
        and (layout["store"] is None or _is_path(layout["store"]["path"]))
    ):
        raise damaged(folder, "the names in the layout disagree")
