"""`help()` on all that surface.txt lists: it names every argument, and its example is true."""

import inspect
import pkgutil
import pydoc
import re
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from test_frameworks import run_in

import graphspool
from graphspool._base import EDGE, NODE
from graphspool._importers import write
from graphspool._importers.spec import GraphSpec, NodeSpec, RelationSpec

LISTING = Path(__file__).with_name("surface.txt").read_text()


def callables():
    """The full name of each class, function and method, and its arguments."""
    for line in LISTING.splitlines():
        if found := re.fullmatch(r"(graphspool\.[\w.]+)(\(.*\))?", line):
            owner = name = found[1]
        elif found := re.fullmatch(r"  (\.[a-z]\w*|\.__call__)(\(.*\))", line):
            name = owner + found[1]
        else:
            continue
        yield name, re.findall(r"(?:\(|, )\**([a-z]\w*)", found[2] or "")


ARGUMENTS = dict(callables())
for kind in ("Error", "BudgetError"):  # those of any exception
    ARGUMENTS[f"graphspool.{kind}"] = []
for owner, listed in re.findall(r"^(\w+)'s \*\*\w+: (.*)", LISTING, re.M):
    ARGUMENTS[f"graphspool.{owner}"] += re.findall(r"(?:^|, )(\w+)", listed)
OF_DGL = [name for name in ARGUMENTS if name.startswith("graphspool.dgl.")]


def help_of(name):
    """DGL has an environment of its own."""
    sys.modules["dgl"] = mock.Mock()
    try:
        return pydoc.getdoc(pkgutil.resolve_name(name))
    finally:
        del sys.modules["dgl"]


def run_example(name, text):
    """It also runs as source text in DGL's environment, so it imports what it needs."""
    import doctest

    import numpy

    import graphspool

    names = {"graphspool": graphspool, "np": numpy}
    example = doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    report = []
    failed, tried = doctest.DocTestRunner(False, False, doctest.ELLIPSIS).run(
        example, out=report.append
    )
    assert tried and not failed, "".join(report)


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("help")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        run_example("graphspool", graphspool.__doc__)
    nodes = {NODE: NodeSpec(3, extras={"val_edge": np.array([[0, 2]])})}
    edges = {EDGE: RelationSpec(np.array([[0, 1, 2], [1, 2, 1]]))}
    write(lambda _: GraphSpec(False, nodes, edges), folder / "links.gs")
    return folder


@pytest.fixture
def beside_stores(stores, tmp_path, in_tmp_path):
    shutil.copytree(stores, tmp_path, dirs_exist_ok=True)


@pytest.mark.parametrize("name", ARGUMENTS)
def test_help_has_every_argument_and_a_true_example(name, beside_stores):
    text, _, example = help_of(name).partition("\nExample:\n")
    listed = text.partition("\nArgs:\n")[2]
    heads = " ".join(re.findall(r"^    ([\w*, ]+):", listed, re.M))
    options = listed.partition("table_options:")[2]
    assert not set(ARGUMENTS[name]) - set(re.findall(r"\w+", f"{heads} {options}"))
    used = name.split(".")[-1].replace("__call__", "loader(")
    assert ">>> " in example and used.lower() in example.lower()
    if name not in OF_DGL:
        run_example(name, example)


def test_the_examples_for_dgl_are_true(beside_stores):
    calls = "".join(f"run_example({name!r}, {help_of(name)!r})\n" for name in OF_DGL)
    run_in("dgl", "-c", inspect.getsource(run_example) + calls)
