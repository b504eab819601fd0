"""The models of `graphspool train`, against published sizes and against PyG's own forward pass."""

from dataclasses import replace

import pytest
import torch

from graphspool._training.classifier_spec import ClassifierSpec
from graphspool._training.models import Block, Network
from graphspool._training.settings import PRESETS, SMALL, choose

CITES = ("paper", "cites", "paper")
MAG = (
    CITES,
    ("author", "writes", "paper"),
    ("paper", "rev_writes", "author"),
    ("author", "affiliated_with", "institution"),
    ("institution", "rev_affiliated_with", "author"),
)


def task(relations, widths, classes=153):
    features = {kind: ("x",) if width else () for kind, width in widths.items()}
    return ClassifierSpec(
        "paper", "y", classes, relations, features, widths, dict.fromkeys(widths, 9)
    )


@pytest.mark.parametrize(
    ("model", "hidden", "published"),
    [
        ("sage", 1024, 4_884_633),
        ("gat", 1024, 4_890_777),
        ("gat", 16, 28_185),
        ("rsage", 1024, 12_234_905),
        ("rgat", 1024, 12_255_385),
    ],
)
def test_the_baselines_have_the_published_parameter_counts(model, hidden, published):
    relational = model.startswith("r")
    kinds = ["paper", "author", "institution"] if relational else ["paper"]
    job = task(MAG if relational else (CITES,), dict.fromkeys(kinds, 768))
    network = Network(job, choose("mag240m", 1_112_392, {"model": model, "hidden": hidden}))
    assert sum(weights.numel() for weights in network.parameters()) == published


def test_the_preset_cuts_the_learning_rate_every_25_epochs():
    rates = [PRESETS["mag240m"].learning_rate(epoch) for epoch in (0, 24, 25, 99)]
    assert rates == pytest.approx([1e-3, 1e-3, 2.5e-4, 1e-3 / 64])


@pytest.mark.parametrize("model", ["sage", "gat", "rsage", "rgat"])
def test_a_layer_equals_pygs_convolution_on_the_whole_graph(model):
    torch.manual_seed(0)
    counts = {"paper": 9, "author": 7, "institution": 3}
    starts = {"paper": 0, "author": 9, "institution": 16}
    targets = {"paper": 4, "author": 5, "institution": 0}
    x = {kind: torch.randn(count, 6) for kind, count in counts.items()}
    edges = {
        (s, r, t): torch.stack(
            [torch.randint(counts[s], (3 * targets[t],)), torch.randperm(3 * targets[t]) // 3]
        )
        for s, r, t in MAG
    }
    settings = replace(SMALL, model=model, hidden=8)
    layer = Network(task(MAG, dict.fromkeys(counts, 6)), settings).layers[0].eval()
    out = layer(x, Block(edges, targets))

    rows = torch.cat(list(x.values()))
    flat = [e + torch.tensor([[starts[s]], [starts[t]]]) for (s, _, t), e in edges.items()]
    whole = torch.zeros(len(rows), 8) if layer.skip is None else layer.skip(rows)
    if model.startswith("r"):
        for (_, _, kind), conv, ends in zip(MAG, layer.convs, flat, strict=True):
            own = slice(starts[kind], starts[kind] + counts[kind])
            whole[own] += conv(rows, ends)[own]
    else:
        whole += layer.convs[0](rows, torch.cat(flat, dim=1))
    whole = torch.nn.functional.elu(whole) if "gat" in model else whole.relu()
    for kind, count in targets.items():
        torch.testing.assert_close(out[kind], whole[starts[kind] :][:count])


def test_batch_norm_trains_on_a_last_batch_of_one_seed():
    network = Network(task((CITES,), {"paper": 4}), choose("mag240m", 1, {"hidden": 8}))
    block = Block({CITES: torch.tensor([[0], [0]])}, {"paper": 1})
    logits = network({"paper": torch.ones(1, 4)}, [block, block])
    assert logits.shape == (1, 153) and logits.isfinite().all()
