"""Runs every python, sh and toml example in the README and the docs, but the tutorial's.

Each runs in a folder of its own with the files that it names, which `prepared` makes small. What an
example takes for granted, such as `graph` or `model`, is in `names_for`.
"""

import ast
import gzip
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import torch
import training
from graphs import save
from lightning.pytorch import LightningModule, Trainer
from test_frameworks import run_in
from torch.distributed import run as torchrun
from torch_geometric.data import Data
from torch_geometric.nn import SAGEConv

import graphspool
from graphspool.inference import layerwise
from graphspool.lightning import DataModule
from graphspool.pyg import NeighborLoader

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
#: Commands that are not run, and why.
SKIPPED = {
    r"pip install |source ": "it installs",
    r"make ": "it installs and builds",
    r"pytest tests/test_device\.py |python benchmarks/gpu\.py": "it needs a GPU",
}
#: Examples are run at a smaller size, and on one device.
SMALLER = {
    r"--scale \S+": "--scale 0.0001",
    r"(--devices |devices=)\d+": r"\g<1>1",
    r"max_epochs=\d+": "max_epochs=1",
    r'"cuda"': '"cuda"' if torch.cuda.is_available() else '"cpu"',
}
SMALLER_FLAGS = {"train": ["--epochs", 1, "--hidden", 4], "spool": ["--batch-size", 32]}
DGL_NAMES = """
import sys, torch, torch.nn.functional as F, graphspool
from dgl.nn import SAGEConv
graph, convs = graphspool.open(sys.argv[1]), [SAGEConv(8, 8, "mean"), SAGEConv(8, 4, "mean")]
def model(blocks, x):
    return convs[1](blocks[1], convs[0](blocks[0], x))
"""

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:lightning")


def examples():
    fence = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.M | re.S)
    for page in (of for of in PAGES if of.name != "tutorial.md"):  # it has test_tutorial.py
        text = page.read_text()
        for found in fence.finditer(text):
            if found[2] not in ("", "text"):
                place = f"{page.name}:{text.count(chr(10), 0, found.start()) + 1}"
                yield pytest.param(found[2], textwrap.dedent(found[3]), id=place)


def script(path, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", [path, *map(str, arguments)])
        runpy.run_path(str(ROOT / path), run_name="__main__")


def papers():
    arrays = training.arrays(200)
    return arrays | {"x": arrays["x"].astype(np.float32)}


def events(*relations):
    """Sixty rows of each relation, among ten nodes of each type."""
    rng, arrays = np.random.default_rng(0), {}
    for relation in relations:
        own = {"edge_index": rng.integers(10, size=(2, 60)), "time": np.arange(60)}
        own |= {"edge_attr": rng.random((60, 2)), "edge_label": rng.random(60)}
        arrays |= {f"{relation}/{name}": array for name, array in own.items()}
    return arrays


def write_tables(folder):
    ratings = "userId,movieId,rating,timestamp\n" + "".join(
        f"{at % 5},{[1, 193609][at % 2]},{at % 9 / 2},{1_420_070_400 + at * 5_000_000}\n"
        for at in range(20)
    )
    for name in ("ratings", "sales"):
        (folder / name).mkdir()
    (folder / "ratings.csv").write_text(ratings)
    (folder / "ratings/all.csv").write_text(ratings)
    (folder / "movies.csv").write_text("movieId,genres\n1,Comedy|Drama\n193609,Comedy\n")
    (folder / "ratings.dat").write_text("1::10::5\n2::10::3\n")
    (folder / "triples.tsv").write_text("1\tknows\t2\n2\tpays\t3\n")
    (folder / "neighbours.txt").write_text("0 10 11 12\n1 10\n")
    (folder / "web.mtx").write_text("%%MatrixMarket matrix coordinate real general\n2 2 1\n1 2 5\n")
    sales = b"day,buyer,item\n2024-01-05,ann,tea\n2024-01-06,bo,jam\n"
    (folder / "sales/2024-01.csv.gz").write_bytes(gzip.compress(sales))
    rows = (f"{at},c{at % 7},p{at % 5},d{at % 2},{at / 8},{at % 9 / 2}\n" for at in range(40))
    (folder / "shop.csv").write_text("day,customer,product,depot,amount,hours\n" + "".join(rows))
    (folder / "shop.toml").write_text(
        "".join(
            f'[[edges]]\nrelation = {[src, name, dst]}\nfile = "{folder}/shop.csv"\n'
            f'src = "{src}"\ndst = "{dst}"\nlabel = "{label}"\ntime = "day"\n'
            for src, name, dst, label in [
                ("customer", "buys", "product", "amount"),
                ("depot", "ships", "customer", "hours"),
            ]
        )
    )
    graphspool.import_graph(folder / "ratings.csv", folder / "ratings.gs", undirected=True)


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    sources = {
        "papers": papers(),
        "trade": events("customer___to___product", "depot___to___customer"),
        "sales": events("user___buys___item") | {"user___buys___item/train_idx": np.arange(30)},
    }
    for name, arrays in sources.items():
        source = save(tmp_path_factory.mktemp(name), arrays)
        graphspool.import_graph(source, folder / f"{name}.gs", undirected=True)
    for name in ("papers", "SOURCE"):
        save(folder / name, papers())
    np.save(folder / "node_feat.npy", papers()["x"])
    np.ones((200, 768), np.float16).tofile(folder / "full_feat.npy")
    write_tables(folder)
    script("benchmarks/make_graph.py", "mag", folder / "ROOT", "--scale", 0.0001)
    graphspool.import_graph(folder / "ROOT", folder / "mag.gs", undirected=True, copy=False)
    return folder


class Model(LightningModule):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2 = SAGEConv(8, 8), SAGEConv(8, training.CLASSES)

    def forward(self, x, edge_index):
        return self.conv2(self.conv1(x, edge_index).relu(), edge_index)

    def training_step(self, batch, index):
        return torch.nn.functional.cross_entropy(self(batch.x, batch.edge_index), batch.y)

    validation_step = training_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def names_for(code, prepared):
    store = "trade.gs" if '"depot"' in code else "ratings.gs" if '"movie"' in code else "papers.gs"
    graph, model = graphspool.open(prepared / store), Model()
    seeds = {kind: None for kind in graph.node_types} if graph.typed else "train"
    loader = NeighborLoader(graph, [2, 2], seeds, batch_size=50)
    data = Data(**{name: torch.from_numpy(papers()[name]) for name in ("x", "y", "edge_index")})
    data.train_mask = torch.arange(200) < 50
    return {
        **{"graphspool": graphspool, "np": np, "torch": torch, "Trainer": Trainer},
        **{"NeighborLoader": NeighborLoader, "DataModule": DataModule},
        **{"graph": graph, "data": data, "loader": loader, "batch": next(iter(loader))},
        **{"model": model, "conv": model.conv1, "epochs": 2, "num_nodes": 200},
        **{"ids": np.arange(5), "n_id": torch.arange(5), "val_labels": torch.ones(9)},
        **{"train_pairs": data.edge_index[:, 9:50], "val_pairs": data.edge_index[:, :9]},
    }


def run_python(code, prepared, monkeypatch):
    if "graphspool.dgl" in code:
        run_in("dgl", "-c", DGL_NAMES + code, prepared / "papers.gs")
        return
    if "init_process_group" in code:
        alone = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
        for name, value in alone.items():
            monkeypatch.setenv(name, value)
    given, tree = names_for(code, prepared), ast.parse(code)
    last = tree.body.pop().value if isinstance(tree.body[-1], ast.Expr) else ast.Constant(None)
    names = dict(given)
    try:
        exec(compile(tree, "example", "exec"), names)
        names["the last value"] = eval(ast.unparse(last), names)
        for name, value in names.items():
            if value is not given.get(name):
                use(value, given["graph"])
    finally:
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()


def use(value, graph):
    """Some examples only make a thing, and its faults would show at first use."""
    if isinstance(value, DataModule):
        assert list(value.train_dataloader()) and list(value.val_dataloader())
    elif isinstance(value, graphspool.Loader | graphspool.Spool):
        assert list(value)
    elif getattr(value, "__name__", None) == "<lambda>":
        assert len(layerwise(graph, [value], "layer")) == graph.num_nodes()


def run_sh(code):
    # A synopsis is run with all that it puts in brackets.
    code = re.sub(r"\[(--[^]]*)\]", r"\1", code.replace("\\\n", " ")).replace("SIZE", "1GiB")
    ran, reasons = False, set()
    for line in code.splitlines():
        words = shlex.split(line, comments=True)
        if skipped := {why for start, why in SKIPPED.items() if re.match(start, line)}:
            reasons |= skipped
            if words[0] == "make":
                assert f"\n{words[1]}:" in (ROOT / "Makefile").read_text()
        elif words:
            run_command(words)
            ran = True
    if not ran:
        pytest.skip("; ".join(sorted(reasons)))


def run_command(words):
    if words[0] == "torchrun":  # as one rank; test_train.py runs the real one
        parsed = torchrun.parse_args(words[1:])
        assert parsed.module
        words = [parsed.training_script, *parsed.training_script_args]
    if words[0] == "graphspool":
        status, _, err = training.command(*words[1:], *SMALLER_FLAGS.get(words[1], []))
        assert status == 0, err
    elif words[:2] == ["python", "benchmarks/make_graph.py"]:
        script(*words[1:])
    elif words[0] == "tar":
        subprocess.run(words, check=True)
    else:
        pytest.fail(f"this test does not know how to run: {shlex.join(words)}")


@pytest.mark.parametrize(("language", "code"), list(examples()))
def test_example(language, code, prepared, tmp_path, monkeypatch):
    for pattern, smaller in SMALLER.items():
        code = re.sub(pattern, smaller, code)
    imported = re.findall(r"""(?:graphspool import \S+ |import_graph\([^,]+, ")([\w.]+)""", code)
    for name in set(os.listdir(prepared)) & set(re.findall(r"[\w.]+", code)) - set(imported):
        copy = shutil.copytree if (prepared / name).is_dir() else shutil.copy2
        copy(prepared / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    if language == "toml":
        Path("graph.toml").write_text(code)
        run_command(["graphspool", "import", "graph.toml", "graph.gs"])
    elif language == "sh":
        run_sh(code)
    else:
        assert language == "python", "mark what is no example as text"
        run_python(code, prepared, monkeypatch)


def test_the_demo_learns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipe = re.search(r"^demo:.*\n.*\n((?:\t.*\n)+)", (ROOT / "Makefile").read_text(), re.M)[1]
    lines = recipe.replace("$(BIN)/", "").replace("$(DEMO)", "demo").splitlines()
    make, load, train = (line.split()[1:] for line in lines)
    script(*make)
    training.result(*load)
    assert training.result(*train, "--epochs", 1)["test_acc"] > 0.5


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                anchors = [re.sub(r"[^\w -]", "", of).lower().replace(" ", "-") for of in titles]
                assert anchor in anchors, f"{page.name}: {path}#{anchor}"
