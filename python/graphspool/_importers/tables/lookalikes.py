"""Ids that look the same, and differ by a no-break space."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from ..spec import Context, Source
from ..work import id_pieces, piece_bytes

_NO_BREAK = "[\xa0\u202f]"
#: The last bytes of those in UTF-8.
_LAST_BYTES = (0xA0, 0xAF)


def lookalikes(context: Context, offsets: Source, text: Source) -> list[tuple[str, str]]:
    """Pairs among a node type's ids. Of very many with such a space, the first are looked at."""

    def ids(only_marked: bool) -> Iterator[pa.Array]:
        for bounds, data in id_pieces(context, offsets, text):
            if not only_marked or any(byte in data for byte in _LAST_BYTES):
                yield pa.StringArray.from_buffers(
                    len(bounds) - 1, *map(pa.py_buffer, (bounds, data))
                )

    marked = pa.array([], pa.string())
    for piece in ids(only_marked=True):
        marked = pa.concat_arrays(
            [marked, piece.filter(pc.match_substring_regex(piece, _NO_BREAK))]
        )
        if marked.nbytes > piece_bytes(context):
            break
    if not len(marked):
        return []
    plain = [pc.replace_substring_regex(marked, _NO_BREAK, other) for other in (" ", "")]
    plain, marked = pa.concat_arrays(plain), pa.concat_arrays([marked, marked])
    pairs: list[tuple[str, str]] = []
    for piece in ids(only_marked=False):
        twins = pc.index_in(piece, plain)
        found = piece.filter(twins.is_valid()), marked.take(twins.drop_null())
        pairs += zip(found[0].to_pylist(), found[1].to_pylist(), strict=True)
    return pairs
