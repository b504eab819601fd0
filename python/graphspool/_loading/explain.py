"""A loader's plan in words."""

from dataclasses import dataclass
from typing import Any

from .._base import show_size


@dataclass(frozen=True)
class Forecast:
    #: Without the model.
    epoch_s: float
    #: For the hot rows, if they have to be copied, and a window.
    scratch_bytes: int


class Text(str):
    """Shown as it is at a prompt, without quotes and escapes."""

    forecast: Forecast

    def __repr__(self) -> str:
        return str(self)


def explain(found: dict[str, Any], labels: dict[str, str]) -> Text:
    split, forecast = found["split"], found["forecast"]
    direct_s, sweep_s = forecast["direct_s"], forecast["sweep_s"]
    if forecast["rates"] is None:
        plan, disk_s = "direct: every row is in memory", 0.0
    elif forecast["plan"] == "sweep":
        plan, disk_s = f"sweep: pack {forecast['window_steps']} steps at a time", sweep_s
    else:
        plan, disk_s = "direct: read each batch's cold rows as it comes", direct_s
    epoch_s = max(disk_s, forecast["compute_s"])
    lines = [f"plan: {plan}{' (forced)' if forecast['forced'] else ''}"]
    if forecast["obstacle"]:
        lines.append(f"  no sweep: {forecast['obstacle']}")
    if rates := forecast["rates"]:
        swept = "" if sweep_s is None else f", {sweep_s:.2f} s by sweep and pack"
        lines += [
            f"  disk: {rates['reads_per_s']:,.0f} random reads a second, "
            f"{rates['bytes_per_s'] / 1e6:,.0f} MB/s in order",
            f"  cold rows: {show_size(forecast['cold_bytes_per_step'])} a step",
            f"  disk time for an epoch: {direct_s:.2f} s by direct reads{swept}",
        ]
    used = split["topology_bytes"] + split["flight_bytes"] + split["resident_bytes"]
    lines += [
        f"memory budget: {show_size(split['memory_bytes'])}",
        f"  topology: {show_size(split['topology_bytes'])}",
        f"  batches in flight: {show_size(split['flight_bytes'])}",
        f"  resident rows: {show_size(split['resident_bytes'])}",
    ]
    shares = {
        labels[of["key"]]: of["resident_rows"] / max(1, of["rows"]) for of in found["columns"]
    }
    if paged := found["paged"]["bytes"]:
        label = f"adjacency lists ({show_size(paged)} on disk)"
        lines.append(f"    {label}: {found['paged']['resident_bytes'] / paged:.1%} of their edges")
    lines += [f"    {label}: {share:.1%} of its rows" for label, share in shares.items()]
    lines += [
        f"  rankings, and unused: {show_size(max(0, split['memory_bytes'] - used))}",
        f"predicted: {epoch_s:.2f} s an epoch of {forecast['steps']} "
        f"steps on {found['threads']} threads, without the model",
    ]
    window_steps = forecast["window_steps"] if forecast["plan"] == "sweep" else 0
    # A window's subgraphs add about a third to its packs.
    window_bytes = window_steps * forecast["cold_bytes_per_step"] * 4 // 3
    text = Text("\n".join(lines))
    text.forecast = Forecast(epoch_s, split["resident_bytes"] + window_bytes)
    return text
