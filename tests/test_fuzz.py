"""A short, seeded run of fuzzing.py, and the cases that once showed a fault."""

import random

import fuzzing
import pytest
from fuzzing import DROP

import graphspool

CASES = {"npy": 600, "store": 300, "tables": 250, "spool": 250, "records": 60}
CASES |= {"topology-spool": 200, "topology-records": 60, "capped-spool": 100}
X = ("nodes", 0, "columns", "x")
LOOKUP = ("layout", "store", "lookups", 0)


@pytest.mark.parametrize("name", CASES)
def test_mutations_work_or_are_refused_by_name(name, tmp_path):
    target, rng = fuzzing.target(name, tmp_path), random.Random(0)
    cases = [target.draw(rng) for _ in range(CASES[name])]
    assert [(case, faults) for case in cases if (faults := target.faults(case))] == []


@pytest.mark.parametrize("name", ["store", "tables", "spool", "topology-spool", "capped-spool"])
def test_without_a_mutation_every_use_works(name, tmp_path):
    """Otherwise one refusal could hide all that lies behind it."""
    target = fuzzing.target(name, tmp_path)
    assert target.faults([]) == []
    for use in (fuzzing.uses_of_spool if "spool" in name else fuzzing.uses_of_store)(target.path):
        use()


@pytest.mark.parametrize(
    ("descr", "shape"),
    [
        ("'(2,3)f4'", "(4, 3)"),
        ("'S0'", f"({2**32}, {2**32})"),
        ("'<f4'", f"({'1,' * 70})"),
        ("'<f4'", f"(0, {2**62})"),
        ("'<f4'", f"({2**64}, 0)"),
    ],
)
def test_headers_that_no_array_has(descr, shape, tmp_path):
    target = fuzzing.target("npy", tmp_path)
    assert target.faults(([descr, "True", shape], 1, [], None)) == []
    with pytest.raises(graphspool.Error, match=r"a\.npy: damaged \.npy header"):
        graphspool.Array(target.path)


@pytest.mark.parametrize(
    ("name", "place", "value"),
    [
        ("store", ("nodes", 0, "name"), "user"),
        ("store", ("typed",), False),
        ("store", (*X, "shape"), [9, 6, *[1] * 70]),
        ("store", (*X, "file", "path"), "../store/nodes0.column0.x.bin"),
        ("store", (*X, "file", "path"), "a\0b"),
        ("store", ("nodes", 1, "splits", "train", "dtype"), "float64"),
        ("store", ("relations", 0, "ends"), None),
        ("store", ("relations", 2, "src"), 1),
        ("store", ("attributes", "same_rows"), 7),
        ("tables", ("attributes", "original_ids"), DROP),
        ("tables", ("attributes", "original_ids", "user"), "float"),
        ("tables", ("attributes", "derived", "user"), []),
        ("tables", ("nodes", 0, "extras", "original_id_order"), DROP),
        ("spool", ("layout",), None),
        ("spool", ("layout", "store"), DROP),
        ("spool", ("layout", "relations", 0), ["user"]),
        ("spool", ("layout", "seeds", 0, "of"), "nobody"),
        ("spool", ("layout", "without_e_id"), [9]),
        ("spool", ("keys", 1), "rows"),
        ("topology-spool", (*LOOKUP, "rows"), "n9/n_id"),
        ("topology-spool", (*LOOKUP, "space"), {"nodes": 7}),
    ],
)
def test_manifests_that_do_not_hold_together(name, place, value, tmp_path):
    target = fuzzing.target(name, tmp_path)
    assert target.faults([(place, value)]) == []
    with pytest.raises(graphspool.Error, match=rf"{name}/manifest\.json: malformed"):
        list(graphspool.Spool(target.path)) if "spool" in name else graphspool.open(target.path)


@pytest.mark.parametrize(
    ("name", "case"),
    [
        ("topology-spool", [(("keys",), [])]),
        ("topology-spool", [(("keys", 6), DROP)]),
        ("topology-records", [(94, 63)]),
    ],
)
def test_records_that_do_not_fit_their_lookups(name, case, tmp_path):
    assert fuzzing.target(name, tmp_path).faults(case) == []
