"""Mutations of the files that graphspool parses, and the uses that must survive them.

A mutated file may work, or raise a `graphspool.Error` that names it. Anything else is a fault.
`python tests/fuzzing.py TARGET SECONDS [SEED]` runs for longer than test_fuzz.py does.
"""

import contextlib
import copy
import faulthandler
import functools
import io
import itertools
import json
import random
import resource
import shutil
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from manifests import checksums, read_manifest, write_manifest

import graphspool
from graphspool._cli import make_parser

V1 = Path(__file__).parent / "fixtures" / "v1"
V2 = V1.with_name("v2")
PARSER = make_parser()
DROP = "(dropped)"
NUMBERS = [0, 1, 2, 7, -1, 0.5, 2**31, 2**32 - 1, 2**32, 2**40, 2**62, 2**63, 2**64 - 1, 1e300]
TEXTS = ["", ".", "..", "../outside", "a\0b", "x" * 5000, "manifest.json", "n9/x", "bool", "int8"]
OTHERS = [DROP, None, True, False, 1, "a", [], {}, [0], [[]], {"a": 1}]


def places(value, at=()):
    """Every path into a JSON value."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*at, key)
            yield from places(value[key], (*at, key))


def value_at(content, place):
    for key in place:
        content = content[key]
    return content


def changed(content, changes):
    content = copy.deepcopy(content)
    for place, value in changes:
        # An earlier change may have removed the place.
        with contextlib.suppress(LookupError, TypeError):
            holder = value_at(content, place[:-1])
            if value == DROP:
                del holder[place[-1]]
            else:
                holder[place[-1]] = copy.deepcopy(value)
    return content


@functools.cache
def field_of(place):
    """Its last name, and how far below that it lies."""
    at = max(at for at, key in enumerate(place) if isinstance(key, str))
    return place[at], len(place) - at


def mutation(content, every, rng):
    """Mostly keeps the type, since a wrong one seldom gets far."""
    # Each field is equally likely, or the many extents would get nearly every change.
    field = rng.choice(sorted({field_of(place) for place in every}))
    place = rng.choice([place for place in every if field_of(place) == field])
    old, choice = value_at(content, place), rng.random()
    if choice < 0.2:
        return place, rng.choice(OTHERS)
    if isinstance(old, dict):
        values = (value_at(content, other) for other in every)
        alike = [of for of in values if isinstance(of, dict) and of.keys() == old.keys()]
        return place, rng.choice(alike)
    if choice < 0.5:
        alike = (value_at(content, other) for other in every if other[-1] == place[-1])
        return place, rng.choice([value for value in alike if value != old] or OTHERS)
    if isinstance(old, list):
        return place, rng.choice([old[1:], old[::-1], old * 2, [*old, 1], [*old, *[1] * 70]])
    if isinstance(old, str):
        return place, rng.choice([*TEXTS, old[:-1], old + "x"])
    if isinstance(old, bool):
        return place, not old
    return place, rng.choice([*NUMBERS, (old or 0) + 1, (old or 0) - 1])


def command(*words):
    args = PARSER.parse_args([*map(str, words), "--json"])
    with contextlib.redirect_stdout(io.StringIO()):
        args.run(args)


def read_all(graph):
    for owner in [*graph.node_types, *graph.relations]:
        for name in graph.columns(owner):
            graph.column(name, owner)[:]
        for name in graph.splits(owner):
            graph.split(name, owner)
    for relation in graph.relations:
        graph.edge_index(np.arange(min(graph.num_edges(relation), 99)), relation)


def drain(loader):
    for batch in itertools.islice(loader, 9):
        repr(batch)


def uses_of_store(path):
    yield lambda: command("verify", path)
    graph = graphspool.open(path, "64MiB", threads=1)
    yield lambda: command("info", path)
    yield lambda: read_all(graph)
    for kind in graph.node_types if path.name == "tables" else []:
        ids = np.arange(min(graph.num_nodes(kind), 20))
        yield lambda k=kind, ids=ids: graph.node_ids(graph.original_ids(ids, k), k)
    nodes = {kind: np.arange(min(graph.num_nodes(kind), 20)) for kind in graph.node_types}
    edges = {of: np.arange(min(graph.num_edges(of), 20)) for of in graph.relations}
    options = {"held_out": [], "seed": 0}
    if nodes:
        yield lambda: drain(graphspool.Loader(graph, [-1, 2], nodes=nodes, **options))
    if edges:
        yield lambda: drain(graphspool.Loader(graph, [2], edges=edges, exclude_targets=True))


def uses_of_spool(path):
    yield lambda: command("verify", path)
    yield lambda: command("info", path)
    spool = graphspool.Spool(path, "64MiB", shuffle=True, seed=0)
    yield lambda: [drain(spool) for _ in range(2)]
    yield lambda: len(spool) and spool[-1]
    yield spool.state_dict


def uses_of_npy(path):
    array = graphspool.Array(path)
    yield lambda: (repr(array), len(array), array[:2], array[-1:])


def faults_of(uses, path):
    """What goes wrong in any way but the right one. The store of a spool lies beside it."""
    faults = []

    def attempt(use):
        try:
            use()
        except graphspool.Error as error:
            text = str(error)
            if "internal error" in text or str(path.parent) not in text:
                faults.append(f"{type(error).__name__}: {text[:300]}")
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # Rust's panics are no `Exception`
            faults.append(f"{type(error).__name__}: {str(error)[:300]}")

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        attempt(lambda: [attempt(use) for use in uses(path)])
    return faults


class Manifest:
    """A copy of a fixture, whose manifest is changed and given the right checksum again."""

    def __init__(self, name, folder):
        fixtures = V2 if name == "capped-spool" else V1
        self.path = shutil.copytree(fixtures / name, folder / name)
        self.kind, self.content = read_manifest(self.path)
        if name == "topology-spool":
            store = shutil.copytree(V1 / "store", folder / "store")
            self.content["layout"]["store"]["path"] = str(store)
        self.places = list(places(self.content))

    def draw(self, rng):
        return [mutation(self.content, self.places, rng) for _ in range(rng.choice([1, 1, 1, 2]))]

    def faults(self, changes):
        write_manifest(self.path, self.kind, changed(self.content, changes))
        return faults_of(uses_of_spool if "spool" in self.kind else uses_of_store, self.path)


class Records(Manifest):
    """Bytes of a spool's records are changed, and every checksum made to fit."""

    def __init__(self, name, folder):
        super().__init__(name, folder)
        self.records = self.content["parts"][0]["records"]
        self.bytes = (self.path / self.records["file"]["path"]).read_bytes()

    def draw(self, rng):
        return [(rng.randrange(len(self.bytes)), rng.randrange(256) >> rng.randrange(8))]

    def faults(self, changes):
        data = bytearray(self.bytes)
        for at, byte in changes:
            data[at] = byte
        (self.path / self.records["file"]["path"]).write_bytes(data)
        for of in self.records["extents"]:
            of["crc32c"] = checksums(data[of["offset"] : of["offset"] + of["bytes"]])
        return super().faults([])


class Header:
    """A .npy file whose header has odd fields, and then odd bytes."""

    FIELDS = (
        ["'<f4'", "'>i2'", "'|b1'", "'O'", "'V0'", "'S0'", "'<U0'", "'<U3'", "'V99999999999'", "''",
         "'T'", "'(2,3)f4'", "'<M8[s]'", "'f4,i8'", "'<c16'", "'<f16'", "('<f4', (2,))", "('<f4',)",
         "('<f4', 0)", "('<f4', -1)", "('<f4', (2147483647, 9))", "[]", "[('a', '<f4')]", "[()]",
         "[('a', 'O')]", "[('a', '<f4', (0,))]", "[('a', 'f4'), ('a', 'f4')]", "None", "1", "{}"],
        ["False", "True", "1", "None"],
        ["(4, 3)", "(12,)", "()", "(0,)", "(4, 0)", "(-1, 3)", "(True, 3)", "(4.0, 3)", "[4, 3]",
         "(4L, 3L)", f"({2**40}, 0)", f"({2**62}, 0)", f"({2**64}, 0)", f"(0, {2**62})",
         f"(0, {2**70})", f"(2, 0, {2**40}, {2**40})", f"({2**32}, {2**32})", f"({'9' * 5000},)",
         f"({'1,' * 33})", f"({'1,' * 70})", "(" * 300, "-" * 9000 + "1", "{[]: 1}", "None"],
    )  # fmt: skip

    def __init__(self, name, folder):
        self.path = folder / "a.npy"

    def draw(self, rng):
        fields = [rng.choice(of if rng.random() < 0.6 else of[:2]) for of in self.FIELDS]
        odd = [(rng.randrange(70), rng.randrange(256)) for _ in range(rng.choice([0, 0, 1, 3]))]
        return fields, rng.choice([1, 2, 3]), odd, rng.choice([None] * 9 + [rng.randrange(99)])

    def faults(self, case):
        (descr, fortran, shape), version, odd, cut = case
        text = f"{{'descr': {descr}, 'fortran_order': {fortran}, 'shape': {shape}, }}\n".encode()
        length = len(text).to_bytes(2 if version == 1 else 4, "little")
        data = bytearray(b"\x93NUMPY" + bytes([version, 0]) + length + text + bytes(400))
        for at, byte in odd:
            data[at] = byte
        self.path.write_bytes(data[:cut])
        return faults_of(uses_of_npy, self.path)


TARGETS = {
    "npy": (Header, None),
    **{name: (Manifest, name) for name in ("store", "tables", "spool", "topology-spool")},
    "capped-spool": (Manifest, "capped-spool"),
    "capped-records": (Records, "capped-spool"),
    "records": (Records, "spool"),
    "topology-records": (Records, "topology-spool"),
}


def target(name, folder):
    kind, fixture = TARGETS[name]
    return kind(fixture, folder)


def main(name, seconds, seed="0"):
    """Prints each fault. After a crash or a hang, the last line on stderr is its case."""
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    rng, end, cases, failed = random.Random(int(seed)), time.monotonic() + float(seconds), 0, 0
    with tempfile.TemporaryDirectory() as folder:
        fuzzed = target(name, Path(folder))
        while time.monotonic() < end:
            case = fuzzed.draw(rng)
            print(json.dumps(case), file=sys.stderr)
            faulthandler.dump_traceback_later(10, exit=True)
            if faults := fuzzed.faults(case):
                print(json.dumps({"case": case, "faults": sorted(set(faults))}), flush=True)
            cases, failed = cases + 1, failed + bool(faults)
        faulthandler.cancel_dump_traceback_later()
    print(f"{name}: {failed} of {cases} cases showed a fault")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
