"""Test accuracy of GraphSAGE on real dense features, as floats and in 8 and 4 bits.

python quantised_accuracy.py WORK_FOLDER [--wordnet FOLDER] [--all] [--runs 5]

The graph is Princeton University's WordNet 3.0, from Debian's `wordnet-base`: synsets are nodes,
pointers are edges, and the class is the lexicographer file. Glosses are embedded by
sentence-transformers/all-MiniLM-L6-v2, which needs `pip install transformers`. The embeddings
stay in WORK_FOLDER, so they are computed once.
"""

import argparse
import statistics
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch_geometric.nn import GraphSAGE

import graphspool
from graphspool.pyg import NeighborLoader

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
PARTS_OF_SPEECH = {"n": "noun", "v": "verb", "a": "adj", "r": "adv"}
COLUMNS = {"floats": "x", "8 bits": "x_int8", "4 bits": "x_int4"}
CLASSES = 45
PIECE_GLOSSES = 1024
EPOCHS = 8


@dataclass(frozen=True)
class Synset:
    lexicographer_file: int
    pointers: list[str]
    gloss: str


def read_synsets(wordnet: Path, whole: bool) -> dict[str, Synset]:
    """By part of speech and offset. Without `whole`, the verbs and whatever they point to."""
    synsets = {}
    for letter, name in PARTS_OF_SPEECH.items():
        for line in (wordnet / f"data.{name}").read_text().splitlines():
            if line.startswith(" "):  # the licence
                continue
            head, _, gloss = line.partition(" | ")
            fields = head.split()
            at = 4 + 2 * int(fields[3], 16)
            starts = range(at + 1, at + 1 + 4 * int(fields[at]), 4)
            pointers = [fields[start + 2].replace("s", "a") + fields[start + 1] for start in starts]
            synsets[letter + fields[0]] = Synset(int(fields[1]), pointers, gloss.strip())
    verbs = [key for key in synsets if key.startswith("v")]
    kept = {*verbs, *(other for verb in verbs for other in synsets[verb].pointers)}
    return {key: of for key, of in synsets.items() if whole or key in kept}


@cache
def encoder() -> tuple[Any, Any]:
    from transformers import AutoModel, AutoTokenizer

    return AutoTokenizer.from_pretrained(MODEL), AutoModel.from_pretrained(MODEL).eval()


@torch.inference_mode()
def embed(glosses: list[str]) -> np.ndarray:
    """The model's own recipe: the mean over tokens, scaled to length 1."""
    (tokenizer, model), parts = encoder(), []
    for first in range(0, len(glosses), 64):
        tokens = tokenizer(glosses[first : first + 64], padding=True, return_tensors="pt")
        sums = (model(**tokens).last_hidden_state * tokens.attention_mask[..., None]).sum(1)
        parts.append(torch.nn.functional.normalize(sums))
    return torch.cat(parts).numpy()


def features(glosses: list[str], work: Path) -> np.ndarray:
    """Glosses of one length go together, so that little is padded."""
    order = np.argsort(list(map(len, encoder()[0](glosses).input_ids)), kind="stable")
    pieces = []
    for first in range(0, len(order), PIECE_GLOSSES):
        if not (path := work / f"glosses-{first}.npy").exists():
            np.save(work / "next.npy", embed([glosses[at] for at in order[first:][:PIECE_GLOSSES]]))
            (work / "next.npy").rename(path)
        pieces.append(np.load(path))
    return np.concatenate(pieces)[np.argsort(order)]


def write_arrays(synsets: dict[str, Synset], x: np.ndarray, folder: Path) -> None:
    ids = {key: at for at, key in enumerate(synsets)}
    edges = [(ids[key], ids[to]) for key, of in synsets.items() for to in of.pointers if to in ids]
    order = np.random.default_rng(0).permutation(len(ids))
    train, test = np.split(order, [len(ids) * 3 // 10])
    y = np.array([of.lexicographer_file for of in synsets.values()])
    arrays = {"x": x, "y": y, "edge_index": np.array(edges).T, "train_idx": train, "test_idx": test}
    folder.mkdir(exist_ok=True)
    for name, array in arrays.items():
        np.save(folder / name, array)


def accuracy(graph: graphspool.Graph, column: str, seed: int) -> float:
    """In percent, after the last epoch. A seed gives every column the same weights and batches."""
    torch.manual_seed(seed)
    model = GraphSAGE(graph.column(column).shape[1], 128, 2, CLASSES, dropout=0.2)
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    options = {"batch_size": 512, "shuffle": True, "seed": seed, "fold": "mean"}
    batches = NeighborLoader(graph, [10, 5], "train", columns=[column, "y"], **options)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, EPOCHS * len(batches))
    for _ in range(EPOCHS):
        for batch in batches:
            optimiser.zero_grad()
            scores = model(batch[column], batch.edge_index)[: batch.batch_size]
            torch.nn.functional.cross_entropy(scores, batch.y[: batch.batch_size]).backward()
            optimiser.step()
            schedule.step()
    count = len(graph.split("test"))
    (batch,) = NeighborLoader(graph, [-1, -1], "test", batch_size=count, columns=[column, "y"])
    with torch.no_grad():
        right = model.eval()(batch[column], batch.edge_index).argmax(1) == batch.y
    return 100 * float(right[:count].float().mean())


def report(graph: graphspool.Graph, found: dict[str, list[float]]) -> None:
    print(f"{graph.num_nodes():,} synsets, {len(graph.split('test')):,} of them for the test")
    print(f"{graph.num_edges():,} edges")
    for name, scores in found.items():
        line = f"{name}: {statistics.mean(scores):.2f} ± {statistics.pstdev(scores):.2f}"
        if made := graph.column(COLUMNS[name]).derivation:
            gaps = np.subtract(scores, found["floats"])
            line += f", {gaps.mean():+.2f} ± {gaps.std():.2f} against floats, seed by seed"
            line += f"; relative error {made['error']['relative']:.2%}"
        print(line)


def main(args: argparse.Namespace) -> None:
    work = args.work / ("all" if args.all else "verbs")
    work.mkdir(parents=True, exist_ok=True)
    if not (store := work / "wordnet.gs").exists():
        synsets = read_synsets(args.wordnet, args.all)
        x = features([of.gloss for of in synsets.values()], work)
        write_arrays(synsets, x, work / "arrays")
        graphspool.import_graph(work / "arrays", store, undirected=True)
    for bits in (8, 4):
        graphspool.derive(store, "quantize", "x", bits=bits, overwrite=True)
    graph, found = graphspool.open(store), {}
    for name, column in COLUMNS.items():
        found[name] = [accuracy(graph, column, seed) for seed in range(args.runs)]
        print(name, "by seed:", *(f"{score:.2f}" for score in found[name]), flush=True)
    report(graph, found)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("work", type=Path)
    parser.add_argument("--wordnet", type=Path, default=Path("/usr/share/wordnet"))
    parser.add_argument("--all", action="store_true", help="not only verbs and what they point to")
    parser.add_argument("--runs", type=int, default=5)
    main(parser.parse_args())
