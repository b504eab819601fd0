"""The report's pictures, as SVG."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..scores import RESIDUAL_EDGES, LinkScores, NumberScores, Scores

_MODEL, _OTHER = "#1f6fb2", "#8a8f98"
_STYLE = {
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.markersize": 3.5,
}


def curves(history: list[dict[str, float]], metric: str, name: str, best: int) -> Markup:
    out = io.StringIO()
    keys = {"loss": "loss"} | ({metric: name} if f"val_{metric}" in history[-1] else {})
    with _panels(len(keys), out) as panels:
        for axes, (key, title) in zip(panels, keys.items(), strict=True):
            for stage, label, colour in (
                ("train", "training", _OTHER),
                ("val", "validation", _MODEL),
            ):
                if own := [of for of in history if f"{stage}_{key}" in of]:
                    points = ([of[column] for of in own] for column in ("epoch", f"{stage}_{key}"))
                    axes.plot(*points, "o-" if len(own) <= 50 else "-", color=colour, label=label)
            axes.axvline(best, color=_OTHER, linestyle=":", linewidth=1)
            axes.set(xlabel="epoch", title=title)
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
            axes.legend()
    return _inline(out)


def details(model: Scores, baseline: Scores, baseline_name: str) -> Markup:
    """The score by degree, beside the residuals or the score by rank."""
    out, rivals = io.StringIO(), [(model, "the model", _MODEL), (baseline, baseline_name, _OTHER)]
    with _panels(1 + bool({"residuals", "within"} & model.counts.keys()), out) as panels:
        for scores, label, colour in rivals:
            _by_degree(panels[-1], scores, label=label, color=colour)
            if isinstance(scores, NumberScores):
                _residuals(panels[0], scores, label=label, color=colour)
            elif "within" in scores.counts:
                _by_rank(panels[0], scores, label=label, color=colour)
        for axes in panels:
            axes.set_ylim(bottom=0)
            axes.legend()
    return _inline(out)


def _by_degree(axes: Any, scores: Scores, **style: Any) -> None:
    sums, counts = scores.counts["by_degree"]
    groups = np.flatnonzero(counts)
    axes.plot(groups, sums[groups] / counts[groups], "o-", **style)
    ticks = groups[:: 1 + len(groups) // 9]
    labels = [f"{2**at // 2:,}{'+' * (at > 1)}\n({counts[at]:,.0f})" for at in ticks.tolist()]
    axes.set_xticks(ticks, labels, fontsize=7)
    axes.set(xlabel="degree (how many were scored)", title=f"{scores.by_degree_name} by degree")


def _residuals(axes: Any, scores: NumberScores, **style: Any) -> None:
    counts, is_one = scores.counts["residuals"], len(scores.spread) == 1
    used = np.flatnonzero(counts)
    edges = RESIDUAL_EDGES[used[0] : used[-1] + 2] * (scores.spread[0] if is_one else 1)
    axes.stairs(counts[used[0] : used[-1] + 1], edges, linewidth=1.5, **style)
    unit = "" if is_one else ", in standard deviations of the label"
    axes.set(xlabel=f"predicted minus true{unit}", title="residuals")


def _by_rank(axes: Any, scores: Scores, **style: Any) -> None:
    within = scores.counts["within"] / scores.counts["by_degree"][1].sum()
    axes.plot(np.arange(len(within)) + 1, within, **style)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    is_links = isinstance(scores, LinkScores)
    axes.set(xlabel="k", title="links that rank within k" if is_links else "recall by k")


@contextmanager
def _panels(count: int, out: io.StringIO) -> Iterator[Any]:
    """The user's own style might call LaTeX."""
    with matplotlib.style.context(["default", _STYLE]):
        figure = Figure(figsize=(4.6 * count, 3))
        edges = {"left": 0.12 / count, "right": 0.99, "bottom": 0.2, "top": 0.9, "wspace": 0.2}
        yield figure.subplots(1, count, squeeze=False, gridspec_kw=edges)[0]
        figure.savefig(
            out, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )


def _inline(out: io.StringIO) -> Markup:
    text = out.getvalue()
    return Markup(text[text.index("<svg") :])
