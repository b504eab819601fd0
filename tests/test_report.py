"""What a run says of itself."""

import shlex
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from events import QUICK, predicted, purchases, tastes
from sklearn.metrics import confusion_matrix
from training import command, result, store

import graphspool

NAMES = ["<script>alert(1)</script>", "$a_b^{$ & <b>", "{{ 7*7 }}"]
pytestmark = pytest.mark.usefixtures("in_tmp_path")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, text):
        self.texts += [text.strip()] if text.strip() else []


def test_names_stay_text_and_the_command_repeats_the_run():
    rng = np.random.default_rng(0)
    rows = (f"u{u},i{i},{NAMES[i % 3]}\n" for u, i in rng.integers(20, size=(400, 2)))
    Path("edges.csv").write_text("user,item,<i>it's\n" + "".join(rows))
    graphspool.import_graph("edges.csv", "my <b>.gs", undirected=True, columns=[3])
    (label,) = graphspool.open("my <b>.gs").columns("to")
    run = result("train", "my <b>.gs", *QUICK, "--label", label, "--fanout", "all")
    page = Page(run["report"])
    assert not {"script", "b", "i", "img", "link"} & set(page.tags) and page.tags.count("svg") == 2
    assert all(link.startswith("#") for link in page.links)

    table, _ = predicted("my <b>.gs", run, "--split", "test")
    truth, names = [NAMES[int(item[1:]) % 3] for item in table["dst"]], sorted(NAMES)
    counts = confusion_matrix(truth, table["class_name"], labels=names)
    cells = [
        cell for name, row in zip(names, counts, strict=True) for cell in (name, *map(str, row))
    ]
    start = page.texts.index("true \\ predicted") + 1
    assert page.texts[start : start + 15] == [*names, *cells]

    (line,) = (text for text in page.texts if text.startswith("graphspool train"))
    assert result(*shlex.split(line)[1:])["test"] == run["test"]


@pytest.mark.parametrize(
    ("files", "task", "shown"),
    [
        (
            purchases(),
            "regress",
            ["residuals", "mean absolute error by degree", "the training mean"],
        ),
        (tastes(), "recommend", ["recall by k", "recall by degree", "the most popular"]),
    ],
)
def test_a_score_stands_beside_its_baseline(tmp_path, files, task, shown):
    status, out, _ = command(
        "train", store(tmp_path, files), *QUICK, "--task", task, "--out", "run"
    )
    line = next(line for line in out.splitlines() if line.startswith("test "))
    score, trivial = (part.split(": ")[1].strip(" )") for part in line.split("("))
    texts = Page("run/report.html").texts
    assert status == 0 and shown[-1] in line and texts[texts.index(trivial) - 1] == score
    assert {*shown, "Learning curves", "waiting for batches"} <= set(texts)
