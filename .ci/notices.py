"""Write the notices of the code that a wheel links statically, as LICENSE-* in the current folder.

No lock file is kept, so they are collected anew for each wheel, from the crates that go into it.
"""

import json
import re
import shutil
import subprocess
from collections import defaultdict
from importlib.resources import files
from pathlib import Path

NOTICE = re.compile(r"(un)?licen[cs]e|copying|copyright|notice", re.IGNORECASE)
TARGETS = ("x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu")


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def linked_crates() -> dict[str, Path]:
    """The folder of each crate but ours. Macros, build scripts and tests leave none in a wheel."""
    tree = output_of(
        *("cargo", "tree", "--package=graphspool-py", "--edges=normal,no-proc-macro"),
        *("--prefix=none", "--color=never", *(f"--target={target}" for target in TARGETS)),
    )
    linked = {" ".join(line.split()[:2]) for line in tree.splitlines()}
    platforms = (f"--filter-platform={target}" for target in TARGETS)
    metadata = json.loads(output_of("cargo", "metadata", "--format-version=1", *platforms))
    return {
        f"{name} ({crate['license']})": Path(crate["manifest_path"]).parent
        for crate in metadata["packages"]
        if crate["source"] and (name := f"{crate['name']} v{crate['version']}") in linked
    }


def notices(folders: dict[str, Path]) -> str:
    """Each text once, under the names of all that carry it."""
    owners = defaultdict(list)
    for name, folder in folders.items():
        paths = sorted(path for path in folder.iterdir() if NOTICE.match(path.name))
        if not paths:
            raise SystemExit(f"{folder}: has no licence file, so a wheel cannot carry its notice")
        for path in paths:
            owners[path.read_text(encoding="utf-8").strip("\n")].append(f"{name}: {path.name}")
    rule = "=" * 80
    return "\n".join("\n".join([rule, *names, rule, text, ""]) for text, names in owners.items())


def main() -> None:
    zig = {"Zig's compiler runtime (MIT)": Path(str(files("ziglang")))}
    Path("LICENSE-THIRD-PARTY").write_text(notices(linked_crates() | zig), encoding="utf-8")
    rust = Path(output_of("rustc", "--print=sysroot").strip(), "share/doc/rust")
    shutil.copyfile(rust / "COPYRIGHT-library.html", "LICENSE-RUST-LIBRARY.html")


if __name__ == "__main__":
    main()
