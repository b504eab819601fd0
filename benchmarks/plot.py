"""Draw docs/performance.svg from the first table of ratios on its page. It needs matplotlib."""

import itertools
from pathlib import Path

import matplotlib.pyplot as plt

PAGE = Path(__file__).resolve().parents[1] / "docs/performance.md"


def first_table() -> list[dict[str, str]]:
    lines = itertools.dropwhile(lambda line: "| ratio |" not in line, PAGE.read_text().splitlines())
    rows = itertools.takewhile(lambda line: line[:1] == "|", lines)
    header, _, *body = ([cell.strip() for cell in row.split("|")[1:-1]] for row in rows)
    return [dict(zip(header, cells, strict=True)) for cells in body]


def main() -> None:
    rows = first_table()[::-1]
    labels = [f"{row['job']}: {row['peer']}".replace("`", "") for row in rows]
    ratios = [float(row["ratio"].removesuffix("x")) for row in rows]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "graphspool"})
    figure, axes = plt.subplots(figsize=(9, 0.3 * len(rows) + 1), layout="constrained")
    bars = axes.barh(labels, [ratio - 1 for ratio in ratios], left=1)
    axes.bar_label(bars, [row["ratio"] for row in rows], padding=3)
    axes.set(xscale="log", xlim=(0.8, 2 * max(ratios)), xlabel="times as fast as the peer")
    axes.set_xticks([1, 3, 10, 30], ["1", "3", "10", "30"])
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(PAGE.with_suffix(".svg"), metadata={"Creator": None, "Date": None})


if __name__ == "__main__":
    main()
