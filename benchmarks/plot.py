"""Draw docs/performance.svg from the first table of its page. It needs matplotlib."""

import itertools
from pathlib import Path

import matplotlib.pyplot as plt

PAGE = Path(__file__).resolve().parents[1] / "docs/performance.md"
OWN_COLOUR, PEER_COLOUR = "#1f6fb4", "#a8a8a8"
#: A bar is cut at so many times the shortest, or the others would be too short to compare.
LONGEST = 6.5


def first_table() -> list[dict[str, str]]:
    lines = itertools.dropwhile(lambda line: "| job |" not in line, PAGE.read_text().splitlines())
    rows = itertools.takewhile(lambda line: line[:1] == "|", lines)
    header, _, *body = ([cell.strip() for cell in row.split("|")[1:-1]] for row in rows)
    return [dict(zip(header, cells, strict=True)) for cells in body]


def main() -> None:
    rows = first_table()
    jobs = [(job, list(own)) for job, own in itertools.groupby(rows, lambda row: row["job"])]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "graphspool"})
    figure, panels = plt.subplots(
        len(jobs),
        figsize=(8, 0.24 * len(rows) + 0.35 * len(jobs)),
        height_ratios=[len(own) for _, own in jobs],
        layout="constrained",
    )
    for axes, (job, own) in zip(panels, jobs, strict=True):
        names = [row["batches from"].replace("`", "") for row in own]
        seconds = [float(row["seconds"].replace(",", "")) for row in own]
        lengths = [of / min(seconds) for of in seconds]
        bars = axes.barh(
            names,
            [min(of, LONGEST) for of in lengths],
            color=[OWN_COLOUR if "graphspool" in name else PEER_COLOUR for name in names],
        )
        cuts = [" (bar cut)" * (of > LONGEST) for of in lengths]
        labels = [f"{row['seconds']} s{cut}" for row, cut in zip(own, cuts, strict=True)]
        axes.bar_label(bars, labels, padding=3)
        axes.set_title(job.replace("`", ""), loc="left", fontsize=10, fontweight="bold")
        axes.set(xticks=[], xlim=(0, 1.3 * LONGEST))
        axes.invert_yaxis()
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    figure.savefig(PAGE.with_suffix(".svg"), metadata={"Creator": None, "Date": None})


if __name__ == "__main__":
    main()
