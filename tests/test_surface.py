"""Everything public has to last, so it is listed in surface.txt.

After a deliberate change, write the listing again with `python tests/test_surface.py`.
"""

import argparse
import dataclasses
import importlib
import inspect
import pkgutil
import re
import shutil
import sys
from pathlib import Path
from unittest import mock

import pytest
from lightning.pytorch import LightningDataModule
from training import result

import graphspool
import graphspool.lightning
import graphspool.pyg
from graphspool._cli import main, make_parser
from graphspool._importers import tables
from graphspool._loading.options import Sampling

LISTING = Path(__file__).with_name("surface.txt")
V1 = Path(__file__).parent / "fixtures" / "v1"
#: Users get these from graphspool, and never make them.
RETURNED = ("Batch", "Block", "Column", "Graph")


def public(names):
    return sorted(name for name in names if not name.startswith("_"))


def modules():
    """DGL has an environment of its own, and none of it is called here."""
    sys.modules["dgl"] = mock.Mock()
    try:
        found = pkgutil.walk_packages(graphspool.__path__, "graphspool.")
        names = ["graphspool", *(of.name for of in found if "._" not in of.name)]
        return list(map(importlib.import_module, names))
    finally:
        del sys.modules["dgl"]


def signature(function):
    own = inspect.signature(function).parameters.values()
    bare = [of.replace(annotation=of.empty) for of in own if of.name != "self"]
    return str(inspect.Signature(bare))


def examples():
    """An object of each class, since most attributes are not on the class."""
    graph, seeds = graphspool.open(V1 / "store"), ("user", "train")
    loader = graphspool.Loader(graph, [1], nodes=seeds)
    batch = next(iter(loader))
    made = [
        *(graph, graph.column("time"), loader, batch, batch.blocks()[0], graphspool.Error()),
        graphspool.BudgetError(),
        graphspool.Array(V1 / "run/scores.npy"),
        graphspool.Spool(V1 / "spool"),
        graphspool.pyg.NeighborLoader(graph, [1], seeds),
        graphspool.pyg.LinkNeighborLoader(graph, [1], "buys"),
        graphspool.pyg.SpoolLoader(V1 / "spool"),
        graphspool.lightning.DataModule(graph, [1]),
        graphspool.dgl.DataLoader(loader),
    ]
    return {type(of): of for of in made}


def members(name, kind, example, listed):
    """Those that no class listed before it, or of another package, has given it."""
    bases = [base for base in listed if issubclass(kind, base)]
    yield name + ("" if kind.__name__ in RETURNED else signature(kind.__init__))
    if bases:
        yield f"  extends {bases[-1].__name__}"
    inherited = {name for base in bases for name in dir(listed[base])}
    special = {"__call__", "__contains__", "__getitem__", "__iter__", "__len__"} & set(dir(example))
    for member in sorted({*public(dir(example)), *special} - inherited):
        value = getattr(kind, member, None)
        yield f"  .{member}{signature(value) if inspect.isfunction(value) else ''}"
    listed[kind] = example


def python_lines():
    found, made = modules(), examples()
    listed = {Exception: Exception(), LightningDataModule: LightningDataModule()}
    for module in found:
        values = {name: getattr(module, name) for name in public(vars(module))}
        names = [name for name, value in values.items() if value not in found]
        assert names == public(module.__all__), f"{module.__name__} leaks a name"
        for name in names:
            full, value = f"{module.__name__}.{name}", values[name]
            if inspect.isclass(value):
                yield from members(full, value, made.pop(value), listed)
            else:
                yield full + signature(value)
    options = [f"{of.name}={of.default!r}" for of in dataclasses.fields(Sampling)[2:]]
    yield f"Loader's **sampling: {', '.join(options)}"
    yield f"import_graph's **table_options: {', '.join(sorted(tables.OPTIONS))}"
    yield f"Loader.stats(): {', '.join(sorted(listed[graphspool.Loader].stats()))}"


def command_lines(parser):
    yield parser.prog
    for action in parser._actions[1:]:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from command_lines(command)
            continue
        choices = action.choices and "|".join(action.choices)
        value = "" if action.nargs == 0 else choices or action.metavar or action.dest.upper()
        value = f"[{value}]" if action.nargs == "?" else value
        has_default = action.nargs != 0 and repr(action.default) not in ("None", "False")
        default = f"= {action.default}" * has_default
        yield "  " + " ".join(filter(None, [*action.option_strings, value, default]))


def listing():
    return [*python_lines(), *command_lines(make_parser())]


def test_the_surface_is_the_listed_one():
    assert listing() == LISTING.read_text().splitlines()


def test_the_keys_of_json_are_the_documented_ones(tmp_path):
    rows = (Path(__file__).parents[1] / "docs/commands.md").read_text().splitlines()
    store = shutil.copytree(V1 / "tables", tmp_path / "store")
    for title, line in {
        "info STORE": ["info", store],
        "info SPOOL": ["info", V1 / "spool"],
        "verify": ["verify", store],
        "derive": ["derive", store, "cast", "x", "--of", "user", "--dtype", "float16"],
        "predict": ["predict", store, tmp_path / "out.npy", "--run", V1 / "run"],
        "doctor": ["doctor", tmp_path],
        "clean": ["clean", "--scratch", tmp_path],
    }.items():
        (keys,) = (row.split("|")[3] for row in rows if re.match(rf"\| \[?`{title}`", row))
        assert set(re.findall(r"`(\w+)`", keys)) == result(*line).keys(), title


def test_a_flag_has_no_abbreviations(capsys):
    with pytest.raises(SystemExit):
        main(["info", str(V1 / "store"), "--js"])
    assert "unrecognized arguments: --js" in capsys.readouterr().err


def test_a_relation_is_spelt_alike_everywhere(tmp_path):
    graph, relation = graphspool.open(V1 / "store"), "user___buys___item"
    assert graph.num_edges(relation) == 40 and graph.columns(relation) == ["time"]
    assert len(graphspool.Loader(graph, [1], edges=relation, batch_size=10)) == 4
    batch = next(iter(graphspool.Loader(graph, [1], edges=relation)))
    assert batch[relation] is batch["buys"] is batch["user", "buys", "item"] and "x" not in batch
    options = ["--relation", relation, "--fanout", "all", "--columns", "x,time"]
    assert main(["spool", str(V1 / "store"), str(tmp_path / "s"), *options]) == 0
    assert len(graphspool.Spool(tmp_path / "s")[0]["user", "buys", "item"]["input_id"]) == 40


if __name__ == "__main__":
    LISTING.write_text("\n".join(listing()) + "\n")
