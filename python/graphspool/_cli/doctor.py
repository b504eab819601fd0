"""`graphspool doctor`."""

import argparse
import json
import os
import tempfile
import textwrap
from contextlib import suppress
from pathlib import Path
from typing import Any

from .. import _core
from .._base import Error, MissingError, StorageError, absolute, show_size
from .._engine import Manifest, Settings
from .common import add_json, add_scratch, report

LARGE_BYTES = 256 << 20
SECONDS = 0.5
#: The cold rows of a typical batch of 1,024 seeds, with a tenth of a citation graph in memory.
TYPICAL_READS = 8000
#: What `--json` promises, of all that the engine reports.
VOLUME_KEYS = ("file_system", "free_bytes", "in_memory", "network")
KEYS = (
    *VOLUME_KEYS,
    *("reads_per_s", "bytes_per_s", "written_bytes_per_s", "direct", "backend"),
    *("machine_bytes", "default_budget_bytes", "scratch", "advice"),
)


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("doctor", help="measure a disk, and say what it means")
    parser.add_argument("path", metavar="PATH", nargs="?", default=".", help="a store or a folder")
    add_scratch(parser)
    add_json(parser)


def _largest_file(engine: _core.Engine, path: Path) -> Path | None:
    """A store's features may lie outside it, so its manifest is asked first."""
    files = [path] if path.is_file() else [of for of in path.iterdir() if of.is_file()]
    with suppress(Error):
        manifest = Manifest.of(_core.Graph(engine, path))
        owners = (*manifest.nodes, *manifest.relations)
        files += [path / of.path for owner in owners for of in owner.columns.values()]
    readable = (of for of in files if os.access(of, os.R_OK) and of.stat().st_size)
    return max(readable, key=lambda of: of.stat().st_size, default=None)


def _measure(engine: _core.Engine, path: Path) -> dict[str, Any]:
    """Reads a large file that is there already, or else a temporary one."""
    file, folder = _largest_file(engine, path), path if path.is_dir() else path.parent
    facts = json.loads(engine.describe_volume(file or folder))
    written = None
    if (file is None or file.stat().st_size < LARGE_BYTES) and os.access(folder, os.W_OK):
        facts = json.loads(engine.describe_volume(folder))
        with tempfile.TemporaryDirectory(prefix=".graphspool-", dir=folder) as temporary:
            probe, most = Path(temporary) / "probe", min(LARGE_BYTES, facts["free_bytes"] // 4)
            written = engine.measure_writes(probe, SECONDS, most)
            reads = json.loads(engine.measure_reads(probe, SECONDS))
    elif file is None:
        raise StorageError(f"{path}: has no file to read, and cannot be written. Name a file.")
    else:
        reads = json.loads(engine.measure_reads(file, SECONDS))
    rates = reads.pop("rates")
    return {**facts, **rates, **reads, "written_bytes_per_s": written}


def advise(facts: dict[str, Any]) -> list[str]:
    batch_s = TYPICAL_READS / facts["reads_per_s"]
    cost = f"A batch with {TYPICAL_READS:,} rows on disk takes {batch_s:.2f} s to read one by one"
    sweep = f"A sweep of 100 GB takes {1e11 / facts['bytes_per_s'] / 60:.1f} minutes."
    if batch_s < 0.25:
        advice = [f"{cost}, which most models can hide. {sweep}"]
    else:
        advice = [
            f"{cost}, so loaders will sweep and pack. {sweep} Put scratch= on a local SSD, pass "
            "epochs=, and give memory= all that you can spare."
        ]
    scratch = facts["scratch"]
    for applies, text in [
        (facts["in_memory"], "This is memory, not a disk: what is here is outside the budget."),
        (
            facts["network"],
            "This is a network file system, so topology and hot rows are copied to scratch. "
            "A spool on a local disk avoids the network altogether.",
        ),
        (
            not facts["direct"],
            "Direct I/O is refused here, so reads fill the page cache and the rates above may be "
            "the cache's. ext4 and XFS allow it.",
        ),
        (
            facts["direct"] and facts["backend"] != "io_uring",
            "io_uring is not available, so threads do the reading at more cost in processor time. "
            "It needs Linux 5.11, and in Docker a profile that allows io_uring_setup and "
            "io_uring_enter.",
        ),
        (
            scratch["in_memory"] or scratch["network"],
            f"Scratch is on {scratch['file_system']}. Point scratch= or XDG_CACHE_HOME at a local "
            "disk.",
        ),
        (
            scratch["free_bytes"] < facts["machine_bytes"],
            "Scratch has less free space than the hot rows may need. Free some, or point scratch= "
            "at a larger disk.",
        ),
    ]:
        if applies:
            advice.append(text)
    return advice if len(advice) > 1 or batch_s >= 0.25 else [*advice, "Nothing needs changing."]


def run(args: argparse.Namespace) -> None:
    path, settings = absolute(args.path), Settings.of(scratch=args.scratch)
    if not path.exists():
        raise MissingError(f"{path}: not found. Check the path.")
    engine = settings.engine()
    scratch = {"path": settings.scratch, **json.loads(engine.describe_volume(settings.scratch))}
    facts = {**_measure(engine, path), "default_budget_bytes": engine.memory_bytes}
    facts["scratch"] = scratch
    facts["advice"] = advise(facts)
    written = facts["written_bytes_per_s"]
    rows = {
        "file system": f"{facts['file_system']}, {show_size(facts['free_bytes'])} free",
        "random reads": f"{facts['reads_per_s']:,.0f} a second",
        "sequential reads": f"{facts['bytes_per_s'] / 1e6:,.0f} MB/s",
        **({"sequential writes": f"{written / 1e6:,.0f} MB/s"} if written else {}),
        "direct I/O": "yes" if facts["direct"] else "no",
        "io_uring": "yes" if facts["backend"] == "io_uring" else "no",
        "memory limit": f"{show_size(facts['machine_bytes'])}, so the default budget is "
        + show_size(engine.memory_bytes),
        "scratch": f"{scratch['path']} ({scratch['file_system']}, "
        f"{show_size(scratch['free_bytes'])} free)",
    }
    lines = [str(path), *(f"  {name:<18}{value}" for name, value in rows.items()), ""]
    lines += [textwrap.fill(text, 88) for text in facts["advice"]]
    facts["scratch"] = {name: scratch[name] for name in ("path", *VOLUME_KEYS)}
    report(args, {name: facts[name] for name in KEYS}, "\n".join(lines))
