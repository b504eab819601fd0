"""Follows docs/tutorial.md in an empty folder: saves its files, and runs its commands in order."""

import contextlib
import io
import json
import multiprocessing
import os
import re
import runpy
import shlex
import socket
import sys
from pathlib import Path

import pyarrow.parquet
import pytest
import torch
import training
from torch.distributed import run as torchrun

import graphspool

PAGE = (Path(__file__).resolve().parents[1] / "docs/tutorial.md").read_text()

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:lightning")


def run_script(name):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        try:
            runpy.run_path(name, run_name="__main__")
        finally:
            sys.modules.pop("sage", None)
    return out.getvalue()


def run_here(program, *arguments):
    if program == "python":
        return run_script(*arguments)
    assert program == "graphspool"
    status, out, err = training.command(*arguments)
    assert status == 0, err
    return out


def run_rank(words, variables):
    os.environ.update(variables)
    Path(f"rank{variables['RANK']}.txt").write_text(run_here(*words))


def run_ranks(words, count):
    """With a launcher's variables, but no new start of torch. test_train.py runs real launchers."""
    # With a GPU, torch cannot take gradients in a forked process.
    context = multiprocessing.get_context("spawn" if torch.cuda.is_available() else "fork")
    with socket.create_server(("127.0.0.1", 0)) as free:
        job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    job |= {"WORLD_SIZE": str(count), "LOCAL_WORLD_SIZE": str(count)}
    ranks = [
        context.Process(target=run_rank, args=(words, job | {"RANK": at, "LOCAL_RANK": at}))
        for at in map(str, range(count))
    ]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(300)
        rank.kill()
    assert [rank.exitcode for rank in ranks] == [0] * count
    return Path("rank0.txt").read_text()


def run(line):
    words = shlex.split(line)
    if words[0] == "torchrun":
        parsed = torchrun.parse_args(words[1:])
        return run_ranks(["python", parsed.training_script], int(parsed.nproc_per_node))
    if "--devices" in words:
        return run_ranks(words, int(words[words.index("--devices") + 1]))
    return run_here(*words)


def follow():
    """The output of each command, by the last of its words."""
    outputs = {}
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```$", PAGE, re.M | re.S):
        if language == "sh":
            outputs |= {line.split()[-1]: run(line) for line in code.splitlines()}
        elif language != "text":
            Path(re.match(r"# (\w+\.\w+)\n", code)[1]).write_text(code)
    return outputs


def run_changed(script, file, old, new):
    """With a change that the page tells the reader to try."""
    text = Path(file).read_text()
    assert old in text and f"`{new}`" in PAGE
    Path(file).write_text(text.replace(old, new))
    try:
        return run_script(script)
    finally:
        Path(file).write_text(text)


def figure(name, output):
    return float(re.search(rf"{name}: ([\d.e+-]+)", output)[1])


def test_the_tutorial_does_what_it_says(in_tmp_path, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    said = follow()

    first, alone, both = (
        json.loads(Path(run, "result.json").read_text()) for run in ("first", "alone", "both")
    )
    assert first["test_acc"] > 0.85 and 0.4 < alone["test_acc"] < 0.65
    assert both["test_acc"] > 0.7 and both["world_size"] == 2
    assert Path("first/report.html").exists()
    answers = pyarrow.parquet.read_table("topics.parquet").to_pylist()
    right = [row["class"] == int(row["id"].removeprefix("p")) % 4 for row in answers]
    assert sum(right) / len(right) == pytest.approx(first["test_acc"])

    own, folded, large, ranks = (
        figure("test accuracy", said[f"{name}.py"]) for name in ("own", "folded", "large", "ranks")
    )
    assert min(own, large, ranks) > 0.7 and folded == pytest.approx(own, abs=0.005)
    assert figure("largest difference", said["folded.py"]) < 1e-5
    with pytest.raises(graphspool.Error, match="attention"):
        run_changed("folded.py", "sage.py", "SAGEConv", "GATConv")

    fits = figure("'x'", said["large.py"])
    assert fits < 64 / 195 * 100 and fits < figure("found in memory", said["large.py"]) < 100
    ample = run_changed("large.py", "large.py", '"64MiB"', '"1GiB"')
    assert figure("found in memory", ample) == 100 and figure("test accuracy", ample) == large
    with pytest.raises(graphspool.BudgetError):
        run_changed("large.py", "large.py", '"64MiB"', '"4MiB"')
