"""From daily files to a forecast for a month with new customers, by commands alone."""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from events import QUICK
from training import refusal, result

DESCRIPTION = """
[nodes.product]
file = "products.csv"
id = "product"
categories = ["aisle"]

[[edges]]
relation = ["customer", "buys", "product"]
file = "days/*.csv"
src = "customer"
dst = "product"
features = ["discount"]
label = "amount"
time = "day"

[[edges]]
relation = ["depot", "ships", "customer"]
file = "days/*.csv"
src = "depot"
dst = "customer"
label = "hours"
time = "day"
"""
AISLES = ["tea", "jam", "soap"]
pytestmark = pytest.mark.usefixtures("in_tmp_path")


def write_days(days, customers, has_labels=True):
    """An amount follows the product's aisle and the discount. Returns the rows."""
    rng, rows = np.random.default_rng(days[0]), []
    for day in (date(2025, 1, 1) + timedelta(at) for at in days):
        lines = ["day,customer,product,depot,discount,amount,hours"]
        for _ in range(25):
            customer, product, depot = rng.choice(customers), rng.integers(12), rng.integers(3)
            discount = round(rng.random(), 2)
            amount, hours = 100 + 40 * (product % 3) - 30 * discount, 12.5 + 10 * depot
            labels = f"{amount:.2f},{hours}" if has_labels else ","
            lines.append(f"{day},{customer},P-{product},D{depot},{discount},{labels}")
            rows.append((customer, f"P-{product}", amount))
        Path(f"days/{day}.csv").write_text("\n".join(lines) + "\n")
    return rows


def write_products(aisles):
    lines = (f"P-{at},{aisles[at % 3]}\n" for at in range(12))
    Path("products.csv").write_text("product,aisle\n" + "".join(lines))


def test_a_run_predicts_the_next_month():
    Path("days").mkdir()
    Path("graph.toml").write_text(DESCRIPTION)
    write_products(AISLES)
    write_days(range(30), [f"cust-{at}" for at in range(30)])
    result("import", "graph.toml", "sales.gs", "--undirected")
    task = ["--task", "regress", "--relation", "buys", "--relation", "ships", "--aligned"]
    run = result("train", "sales.gs", *task, "--split-by", "time", *QUICK, "--epochs", 10)
    assert run["test"]["rmse"] < run["baseline"]["rmse"] / 3

    # The new customers' ids sort before the old ones', and the month has no labels yet.
    rows = write_days(range(30, 36), ["a", "b", "cust-3", "cust-4"], has_labels=False)
    result("import", "graph.toml", "next.gs", "--undirected", "--like", "sales.gs")
    predict = ["--run", run["run"], "--split", "test"]
    result("predict", "next.gs", "forecast.parquet", *predict)
    table = pq.read_table("forecast.parquet").to_pylist()
    bought = [row for row in table if row["relation"] == "buys"][-len(rows) :]
    assert [(row["src"], row["dst"]) for row in bought] == [row[:2] for row in rows]
    errors = np.array([row["value"] for row in bought]) - [row[2] for row in rows]
    are_new = np.array([row[0] in "ab" for row in rows])
    assert max(np.abs(errors[of]).mean() for of in (are_new, ~are_new)) < 12

    result("import", "graph.toml", "renumbered.gs", "--undirected")
    said = refusal("predict", "renumbered.gs", "wrong.parquet", *predict)
    assert "'customer', which have other numbers" in said and "--like" in said
    write_products(["tea", "jam", "apples"])
    result("import", "graph.toml", "other.gs", "--undirected")
    assert "categories in 'x' of product" in refusal(
        "predict", "other.gs", "wrong.parquet", *predict
    )


def test_a_classifier_of_nodes_refuses_other_class_numbers_and_takes_new_nodes():
    def write(people, plans):
        rows = (f"{name},{plans[at % 2]}\n" for at, name in enumerate(people))
        Path("people.csv").write_text("id,plan\n" + "".join(rows))
        Path("knows.csv").write_text("src,dst\n" + "".join(f"{of},{people[0]}\n" for of in people))

    Path("graph.toml").write_text(
        '[nodes]\nfile="people.csv"\nlabel="plan"\n[edges]\nfile="knows.csv"'
    )
    people = [f"p{at}" for at in range(20)]
    write(people, ["free", "paid"])
    result("import", "graph.toml", "old.gs", "--undirected")
    predict = ["out.parquet", "--run", result("train", "old.gs", *QUICK)["run"]]
    write(["new", *people], ["paid", "basic"])
    result("import", "graph.toml", "other.gs", "--undirected")
    assert "classes or categories in 'y'" in refusal("predict", "other.gs", *predict)
    result("import", "graph.toml", "next.gs", "--undirected", "--like", "old.gs")
    result("predict", "next.gs", *predict)
    assert pq.read_table("out.parquet")["id"].to_pylist() == [*people, "new"]
