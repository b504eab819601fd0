"""Each part uses only those before it, and only through its interface: in Python and in Rust."""

import ast
import functools
import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = [
    *("_core", "_base", "_engine", "_arrays", "_graph", "_importers", "_jobs", "_loading"),
    *("_torch", "pyg", "_training", "_cli"),
]
#: The modules beside the packages. They stand above all of them.
TOP = {"__init__", "__main__", "_released", "dgl", "inference", "lightning"}
#: What other libraries offer only under such names.
FOREIGN = {
    "_arrays.live": {"_version"},
    "_base.errors": {"_getframe"},
    "_importers.pyg_data": {"_store", "_key", "_parent"},
    "_loading.ranks": {"_get_default_store"},
    "pyg._convert": {"_store", "_mapping"},
    "pyg._remote": {"_store"},
}


def read(folder, suffix):
    """The text of each file, by its dotted path."""
    files = folder.rglob(f"*{suffix}")
    return {".".join(of.relative_to(folder).with_suffix("").parts): of.read_text() for of in files}


PYTHON = read(ROOT / "python/graphspool", ".py")
RUST = read(ROOT / "crates/graphspool/src", ".rs")


@functools.cache
def parsed(text):
    return list(ast.walk(ast.parse(text)))


def nodes(text, kinds):
    return [node for node in parsed(text) if isinstance(node, kinds)]


def imports(sources):
    """Importer, imported module and name, wherever in the file. A whole module has no name."""

    def module(path):
        found = (".".join(path), ".".join([*path, "__init__"]))
        return next((of for of in found if of in sources or of == "_core"), None)

    for user, text in sources.items():
        for node in nodes(text, ast.Import | ast.ImportFrom):
            for alias in node.names:
                is_from = isinstance(node, ast.ImportFrom)
                path = ((node.module or "") if is_from else alias.name).split(".")
                if is_from and node.level:
                    path = user.split(".")[: -node.level] + list(filter(None, path))
                elif path.pop(0) != "graphspool":
                    continue
                whole = module([*path, alias.name] if is_from else path)
                yield (user, whole, None) if whole else (user, module(path), alias.name)


def package(module):
    return module.partition(".")[0]


def upward_imports(sources):
    order = {name: at for at, name in enumerate(LAYERS)} | dict.fromkeys(TOP, len(LAYERS))
    unplaced = [of for of in sources if package(of) not in order]
    pairs = ((user, used) for user, used, _ in imports(sources))
    return unplaced or [of for of in pairs if order[package(of[1])] > order[package(of[0])]]


def circles(sources):
    sorter = graphlib.TopologicalSorter()
    for user, used, _ in imports(sources):
        sorter.add(user, used)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return []


def imports_past_an_interface(sources):
    """A package's `__all__` lists names, or modules that are imported by themselves."""
    exported = {
        package(name): ast.literal_eval(node.value)
        for name in (f"{layer}.__init__" for layer in LAYERS)
        for node in nodes(sources.get(name, ""), ast.Assign)
        if ast.unparse(node.targets[0]) == "__all__"
    }
    found = []
    for user, used, name in imports(sources):
        if package(used) not in (package(user), "_core", *TOP):
            inside = used.split(".")[1]
            if (name if inside == "__init__" else inside) not in exported.get(package(used), ()):
                found.append((user, used, name))
    return found


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def foreign_attributes(sources):
    """A module may use the underscored names of its own classes, and of their bases by `self`."""
    found = [(user, name) for user, _, name in imports(sources) if is_private(name or "")]
    for user, text in sources.items():
        attributes = [of for of in nodes(text, ast.Attribute) if is_private(of.attr)]
        own = {of.name for of in nodes(text, ast.FunctionDef)} | FOREIGN.get(user, set())
        own |= {
            of.attr
            for of in attributes
            if ast.unparse(of.value) == "self" and isinstance(of.ctx, ast.Store)
        }
        found += [
            (user, ast.unparse(of))
            for of in attributes
            if ast.unparse(of.value) not in ("self", "cls", "super()") and of.attr not in own
        ]
    return found


def raw_manifests(sources):
    """Only `_engine` asks Rust for a manifest's JSON, opens its file, or looks up its keys."""
    raw = r"\.manifest\(\)|loads\(.*summary|(manifest|summary|layout)\["
    raw += r"|manifest\.json.\)\.(read|open)"
    return [of for of, text in sources.items() if package(of) != "_engine" and re.search(raw, text)]


def upward_paths(sources):
    """A `crate::` path, or `super::` from a module's own file, that names a later module."""
    order = re.findall(r"^(?:pub )?mod (\w+);", sources["lib"], re.MULTILINE)
    found = []
    for file, text in sources.items():
        if file == "lib":
            continue
        code = re.sub(r"//.*", "", text)
        depth = len(file.removesuffix(".mod").split("."))
        start = rf"\b(?:crate|(?:super::){{{depth - 1}}}super)::"
        named = re.findall(start + r"(\w+)", code)
        for group in re.findall(start + r"\{([^;]*)\};", code):
            named += re.findall(r"(?<![\w:])(\w+)", re.sub(r"::\{[^}]*\}", "", group))
        later = order[order.index(package(file)) + 1 :]
        found += [(file, name) for name in dict.fromkeys(named) if name in later]
    return found


PYTHON_CHECKS = [
    upward_imports,
    circles,
    imports_past_an_interface,
    foreign_attributes,
    raw_manifests,
]


@pytest.mark.parametrize("check", PYTHON_CHECKS)
def test_the_python_package_keeps_the_rule(check):
    assert check(PYTHON) == []


def test_a_rust_module_names_only_those_before_it():
    assert upward_paths(RUST) == []


SMALL = {
    "__init__": "from ._graph import Graph",
    "_base.__init__": "from .errors import Error\n__all__ = ['Error']",
    "_base.errors": "class Error(Exception): ...",
    "_graph.__init__": "from .graph import Graph\n__all__ = ['Graph']",
    "_graph.graph": "from .._base import Error\nfrom . import store",
    "_graph.store": "",
}


@pytest.mark.parametrize(
    ("check", "module", "text"),
    [
        (upward_imports, "_base.errors", "def late():\n    from .._graph import Graph"),
        (upward_imports, "_base.errors", "import graphspool"),
        (upward_imports, "_base.errors", "from graphspool._graph.graph import Graph"),
        (upward_imports, "_stray", ""),
        (circles, "_graph.store", "def late():\n    from .graph import Graph"),
        (circles, "_graph.store", "from . import Graph"),
        (imports_past_an_interface, "_graph.store", "from .._base.errors import Error"),
        (imports_past_an_interface, "_graph.store", "from .._base import errors"),
        (foreign_attributes, "_graph.store", "def size(graph):\n    return graph._count"),
        (foreign_attributes, "_graph.store", "from .graph import _helper"),
        (raw_manifests, "_graph.store", "count = store.manifest['nodes']"),
        (raw_manifests, "_graph.store", "found = json.loads(core.manifest())"),
        (raw_manifests, "_graph.store", "text = (path / 'manifest.json').read_text()"),
    ],
)
def test_each_python_check_can_fail(check, module, text):
    assert check(SMALL) == [] and check({**SMALL, module: text})


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("io.file", "use crate::rows::Table;"),
        ("io.file", "use crate::{Result, base::{a, b}, rows::{Table, Tier}};"),
        ("io.file", "fn f() { super::super::rows::gather() }"),
        ("io.mod", "use super::rows;"),
    ],
)
def test_the_rust_check_can_fail(file, text):
    crate = {"lib": "pub mod base;\npub mod io;\npub mod rows;", "rows.mod": "use crate::io::Io;"}
    assert upward_paths(crate) == [] and upward_paths({**crate, file: text}) == [(file, "rows")]
