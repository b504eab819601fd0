"""Sizes as people write them."""

import numbers
import re

from .errors import InputError

Size = int | str
_SIZE = re.compile(r"\s*(\d+(?:\.\d*)?)\s*(?:([kmgt])(i?b?)|b?)\s*", re.IGNORECASE)


def parse_size(size: Size, name: str = "memory") -> int:
    """Bytes in `4GiB`, `4G` (the same), `4GB` (decimal) or a plain number."""
    if isinstance(size, numbers.Real) and not isinstance(size, bool) and 0 <= size < 2**62:
        return int(size)
    match = _SIZE.fullmatch(size) if isinstance(size, str) else None
    if match is None:
        raise InputError(f"{name}={size!r} is not a size. Write it like '4GiB' or '500MB'.")
    number, prefix, suffix = match.groups()
    base = 1000 if (suffix or "").lower() == "b" else 1024
    return min(int(float(number) * base ** " kmgt".index((prefix or " ").lower())), 2**62)


def show_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.1f} TiB"
