"""How a text table is laid out, judged from its first lines."""

import csv
import dataclasses
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from ...._base import InputError
from ..schema import BULK_KEY, Banner, Reading, option

#: What people and programs write for "no value", in lower case.
BLANKS = ("", "na", "n/a", "#n/a", "nan", "nat", "<na>", "null", "none", "\\n", "-", "?")
NUMBER = re.compile(
    r"[-+\u2212]?[.,]?\d[\d.,'\u2019\xa0\u202f]*([eE][-+]?\d+)?|[-+]?(?i:inf(inity)?)"
)
DATE = re.compile(
    r"(?i)([a-z]{3,9},? )?(\d{1,4}[-/.] ?\d{1,2}[-/.] ?\d{1,4}"
    r"|(\d{1,4}(st|nd|rd|th)?[-/. ]+)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
    r"[-/., ]+\d{1,4}\w{0,2}([-/., ]+\d{2,4})?)([ ,T]+(at )?\d{1,2}:\d\d.*)?"
)
#: Words that name an edge's ends by their role, and say nothing of what the nodes are.
SOURCE_WORDS = {"src", "source", "from", "head", "start", "origin", "sender", "citing"}
TARGET_WORDS = {"dst", "dest", "destination", "target", "to", "tail", "end", "receiver", "cited"}
_HEADER_WORDS = SOURCE_WORDS | TARGET_WORDS | {"id", "node", "name", "label", "weight", "time"}
#: A line that starts so is a comment, even if it has as many cells as a row.
PLAIN_COMMENT = re.compile(r"#+(\s|$)")
#: What may be a comment at the end of a row. `Store #12` is not.
END_COMMENT = r"[ \t]+# +\S.*|(?<=\d) +#[A-Za-z].*"
#: How to ask for adjacency lists, in a message.
ADJACENCY = f"{option('adjacency', 'true')}, and --bipartite if those are another type of node"
#: No delimiter: the table has one column.
NO_DELIMITER = "\x1f"
_DELIMITER_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", " ": "spaces", "|": "bars"}
_MAX_PREAMBLE_ROWS = 20
#: Of a column, as against the words of a title.
_NAME = re.compile(r"[a-z_][\w.]*|\w*[a-z][A-Z_]\w*|[A-Z_\d]+")
#: Where spaces do not part the cells, a title is hardly made of single words.
_WORD = re.compile(r"[^\W\d][\w.]*")

#: The index of the line after a row, and the row's cells.
Row = tuple[int, list[str]]


@dataclass
class Dialect:
    delimiter: str
    #: `None` without a header. An unnamed column's name is empty.
    names: list[str] | None
    width: int
    #: The lines before the first row.
    skip: int
    sample: list[list[str]]
    titles: list[str]
    banner: Banner | None = None

    def describe(self, given: str | None) -> str:
        """`given` is the delimiter as the user has named it."""
        if self.banner:
            return f"read as {self.banner.format}" + ", undirected" * self.banner.symmetric
        between = _DELIMITER_NAMES.get(self.delimiter, repr(given or self.delimiter))
        parts = [f"{between} between columns"] if self.width > 1 else []
        named = [name for name in self.names or [] if name]
        shown = ", ".join(named[:8]) + ", ..." * (len(named) > 8)
        parts.append(f"a header ({shown})" if self.names else "no header")
        return "; ".join(parts + [f"skipped the title {title[:60]!r}" for title in self.titles])


def loose(name: str) -> str:
    """A name, without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def is_blank(cell: str) -> bool:
    return cell.lower() in BLANKS


def is_value(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell) or DATE.fullmatch(cell))


def split_line(line: str, delimiter: str) -> list[str]:
    return next(iter(_rows([line], delimiter)), (0, []))[1]


def _rows(lines: list[str], delimiter: str) -> list[Row]:
    if delimiter == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    return [row for row in rows if any(row[1])]


def _width(rows: list[Row]) -> tuple[int, int]:
    """The commonest number of cells (of two, the later), and how many rows have it."""
    return next(iter(Counter(len(cells) for _, cells in reversed(rows)).most_common(1)), (0, 0))


def _has_names(cells: list[str], wanted: list[str]) -> bool:
    return bool(wanted) and set(map(loose, wanted)) <= set(map(loose, cells))


def _has_commas_between(cells: list[str]) -> bool:
    if cells[0].isdigit() and cells[1].isdigit():
        return False
    return bool(re.search(r",(?! )|\d, ", cells[0])) or any(
        re.search(",(?! )", cell) and not NUMBER.fullmatch(cell) for cell in cells
    )


def without_end_comments(text: str, delimiter: str) -> str:
    """The lines keep their numbers, and quoted cells their text."""
    mark = re.escape(delimiter)
    quoted = rf'(?:^|(?<={mark})) *"[^"]*(?:""[^"]*)*"'
    pattern = rf"({quoted})|(?<=[^\s{mark}])(?:{END_COMMENT})"
    return re.sub(pattern, r"\1", text, flags=re.MULTILINE)


def _choose_delimiter(lines: list[str], wanted: list[str]) -> str:
    text = "".join(lines)
    parsed = {mark: _rows(lines, mark) for mark in "\t;|, " if mark in text}
    if wanted:
        for mark, rows in [*parsed.items(), (NO_DELIMITER, _rows(lines, NO_DELIMITER))]:
            for _, cells in rows[:_MAX_PREAMBLE_ROWS]:
                if _has_names(cells, wanted) and (len(cells) > 1 or mark == NO_DELIMITER):
                    return mark if len(cells) > 1 or "," in text else ","

    def score(mark: str) -> tuple[float, bool]:
        rows = parsed[mark]
        width, agreeing = _width(rows)
        if width < 2 or 2 * agreeing < len(rows) - 1:
            return 0, False
        cells = [cell for _, row in rows if len(row) == width for cell in row]
        if mark == " " and any(re.search("[;|]|,$", cell) for cell in cells[-width:]):
            return 0, False
        # In `1;2;0,5` the comma is part of a number, and in `1,2,0;5` or `a|1,b|2` it is not.
        table = [row for _, row in rows if len(row) == width]
        clean = mark == "," or not any(map(_has_commas_between, table))
        return agreeing if clean or mark != " " else 0.5, clean

    order = sorted(parsed, key="\t;| ,".index)
    if "\t" in parsed and score("\t")[0] >= len(parsed["\t"]) - 1 > 0:
        return "\t"
    best = max(order, key=score, default=",")
    return best if parsed and score(best)[0] else ","


def sniff(path: Path, lines: list[str], reading: Reading, wanted: list[str]) -> Dialect:
    """`wanted` are the names by which the user refers to columns."""
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 28))
    marks = ("#", "%") if reading.comments is not False else ()
    top = next((at for at, line in enumerate(lines) if line.strip()[:1] not in ("", *marks)), 0)
    is_comment = [
        line.lstrip().startswith(marks if at < top else marks[:1]) for at, line in enumerate(lines)
    ]
    body = ["\n" if comment else line for line, comment in zip(lines, is_comment, strict=True)]
    if not "".join(body).strip():
        body = ["\n" if PLAIN_COMMENT.match(line) else line for line in lines]
    bare = [re.sub(END_COMMENT, "", line) for line in body] if "#" in "".join(body) else body
    delimiter = reading.delimiter or _choose_delimiter(bare if marks else body, wanted)
    if reading.comments and bare != body:
        body = re.findall(".*\n", without_end_comments("".join(body), delimiter))
    rows = _rows(body, delimiter)
    width = _width(rows)[0]
    if not rows:
        return Dialect(delimiter, None, 0, len(lines), [], [])

    reading = dataclasses.replace(reading, delimiter=delimiter)
    at = None if reading.header is False else _find_header(path, rows, width, reading, wanted)
    if at is not None:
        skip, names = rows[at]
        sample = [cells for _, cells in rows[at + 1 :]]
        width = max(width if at + 1 < len(rows) else 0, len(names))
        names = _widen(path, rows[at], sample, width, reading)
        titles = [delimiter.join(filter(None, cells)) for _, cells in rows[:at]]
        return Dialect(
            delimiter, names, width, skip, [r for r in sample if len(r) == width], titles
        )

    at = next(at for at, (_, cells) in enumerate(rows) if not _is_title(cells, rows, width))
    skip = rows[at - 1][0] if at else 0
    sample = [cells for _, cells in rows[at:] if len(cells) == width]
    titles = [delimiter.join(filter(None, cells)) for _, cells in rows[:at]]
    dialect = Dialect(delimiter, None, width, skip, sample, titles)
    # SNAP and np.savetxt write the header as the last comment, and KONECT comments with %.
    for number in reversed([number for number in range(top) if is_comment[number]]):
        cells = split_line(lines[number].lstrip().lstrip("#%"), delimiter)
        if len(cells) == width and reading.header is not False and _names_rows(cells, sample):
            dialect.names = cells
        if dialect.names or re.match(r"\s*%+(\s|$)", lines[number]) or len(cells) != width:
            dialect.skip = max(skip, number + 1)
        break
    return dialect


def _is_title(cells: list[str], rows: list[Row], width: int) -> bool:
    """Without a header below it, only what cannot be a damaged row counts as a title."""
    if width < 2 or cells is rows[-1][1] or is_value(cells[0]):
        return False
    if sum(map(bool, cells)) == 1:
        return _shape(cells[0]) != _shape(rows[-1][1][0])
    return len(cells) != width and is_value(rows[-1][1][0])


def _widen(
    path: Path, header: Row, sample: list[list[str]], width: int, reading: Reading
) -> list[str]:
    line, names = header
    if len(names) == width or not any(any(cells[len(names) :]) for cells in sample):
        return names + [""] * (width - len(names))
    if len(names) == width - 1 and _counts_rows([cells[0] for cells in sample]):
        return ["", *names]
    # One cell more is as likely a row's name, in front.
    may_run_on = len(names) < width - 1
    if may_run_on and reading.header:
        return names + [f"{names[-1]}_{at + 2}" for at in range(width - len(names))]
    remedy = f" If its last name is for all the rest, pass {option('header', 'true')}."
    raise InputError(
        f"{path}, line {line}: the header has {len(names)} names, and the rows have {width} "
        f"cells. Name every column, and quote any cell that holds the delimiter."
        f"{remedy * may_run_on} If the line is a title, start it with '# '."
    )


def _counts_rows(cells: list[str]) -> bool:
    return any(cells == [str(first + n) for n in range(len(cells))] for first in (0, 1))


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)


def _typed_columns(cells: list[str], below: list[list[str]]) -> list[int]:
    """The columns whose cells below are mostly numbers or dates."""

    def is_typed(at: int) -> bool:
        filled = [row[at] for row in below[:30] if at < len(row) and not is_blank(row[at])]
        return 2 * sum(map(is_value, filled)) > len(filled)

    return [at for at in range(min(len(cells), 64)) if is_typed(at)]


def _telling_words(cell: str) -> set[str]:
    parts = words(cell)
    return _HEADER_WORDS.intersection(parts[:1] + parts[-1:])


def _header_words(cells: list[str], below: list[list[str]]) -> int:
    """How many cells have a word like `id`, which the cells under them lack."""

    def is_name(at: int, word: str) -> bool:
        under = [word in _telling_words(row[at]) for row in below if at < len(row) and row != cells]
        # One page called "Open source" says nothing against the name `source`.
        return not any(under) if re.search(r"\d", cells[at]) else 2 * sum(under) <= len(under)

    return sum(any(is_name(at, w) for w in _telling_words(cell)) for at, cell in enumerate(cells))


def _verdict(cells: list[str], below: list[list[str]]) -> bool | None:
    """Whether `cells` name the columns of the rows below. `None` if that cannot be told."""
    if len(cells) > 2 and not cells[0] and cells[1] == "0" and _counts_rows(cells[1:]):
        return True  # pandas' index, and columns that have no names
    typed = _typed_columns(cells, below)
    filled = [at for at in typed if not is_blank(cells[at])]
    named = [at for at in filled if not is_value(cells[at]) and not _is_amount(cells[at])]
    if not named and any(cells[at] for at in typed):
        return False
    # pandas numbers the columns that have no name.
    numbered = [cells[at] for at in filled if at not in named]
    if named and (not numbered or (len(numbered) > 1 and _counts_rows(numbered))):
        others = {cell for row in below for cell in row[:2]}
        return None if others & set(filter(None, cells[:2])) and below[0] != cells else True
    ends = [cell for row in below if row != cells for cell in row]
    if set(filter(None, cells)) & set(ends):
        return False
    if all(_shape(cell) in map(_shape, ends) for cell in cells[:2]) and re.search(r"\d", cells[0]):
        return False
    if _header_words(cells, below) >= min(2, len(cells)):
        return True
    if named:
        return None if _header_words(cells, below) or len(named) > len(numbered) else False
    # Ids like C001 or e-mail addresses, under plain words.
    marked = [all(re.search(r"[\d@/]", row[at]) for row in below if at < len(row) and row[at])
              for at in range(min(2, len(cells)))]  # fmt: skip
    if not any(marked):
        return None
    if not any(re.search(r"[\d@/]", cells[at]) for at, is_so in enumerate(marked) if is_so):
        return True
    # `node1` may be a name above `node_a3f9`, or an id like it.
    is_like_name = all(re.fullmatch(r"\D+[012]", cell) for cell in cells[:2])
    is_odd = len(cells[0]) not in map(len, ends)
    return None if is_like_name and is_odd and _header_words(cells, []) else False


def _is_amount(cell: str) -> bool:
    return bool(re.fullmatch(rf"\W*\d[\d.,]*\W*?({END_COMMENT})?", cell))


def _names_rows(cells: list[str], below: list[list[str]]) -> bool:
    is_worded = not any(map(is_value, cells)) and _header_words(cells, below) > 0
    return is_worded and bool(_verdict(cells, below))


def check_no_header(path: Path, dialect: Dialect, first: Path, known: list[list[str]]) -> None:
    """For a further file of a table whose `first` has no header, and has the rows `known`."""
    if dialect.sample:
        cells, *below = dialect.sample
        if (verdict := _verdict(cells, below + known)) is not False:
            other = f" or, if this is a row, pass {option('header', 'false')}"
            raise InputError(
                f"{path}: {', '.join(cells[:6])!r} {'looks like' if verdict else 'may be'} a "
                f"header, and {first.name} has none. Give every file the header"
                f"{other * (not any(map(BULK_KEY.fullmatch, cells)))}."
            )


def _may_be_names(cells: list[str], reading: Reading) -> bool:
    """Of a line with too few cells, which is skipped otherwise."""
    # Without `source,target` the same columns are the ends, and of one type.
    roles = zip(cells, (SOURCE_WORDS, TARGET_WORDS), strict=False)
    if not reading.header and all(loose(cell).removesuffix("id") in role for cell, role in roles):
        return False
    if any(is_value(cell) or re.search(r":(\s|$)", cell) for cell in cells[:2]):
        return False
    if reading.delimiter == " ":
        return bool(_header_words(cells, [])) or all(map(_NAME.fullmatch, cells))
    # The name for all the rest may be a phrase, or dots.
    return bool(_header_words(cells, [])) or all(map(_WORD.fullmatch, cells[:2]))


def _find_header(
    path: Path, rows: list[Row], width: int, reading: Reading, wanted: list[str]
) -> int | None:
    for at, (_, cells) in enumerate(rows[:_MAX_PREAMBLE_ROWS]):
        if _has_names(cells, wanted):
            return at
    found = short = None
    for at, (line, cells) in enumerate(rows[:_MAX_PREAMBLE_ROWS]):
        if sum(map(bool, cells)) < min(2, width):
            continue
        if len(cells) < width - 1 and not is_value(cells[0]):
            short = at if _may_be_names(cells, reading) else None
            continue
        below = [row for _, row in rows[at + 1 :] if len(row) == width]
        if len(cells) != width and below and _verdict(below[0], below[1:]) is True and below[1:]:
            continue
        if short is not None and found is None:
            # Names above the first row are its header, even if they are too few.
            verdict = _verdict(cells, below) if below else not any(map(is_value, cells)) and None
            if verdict is False or (verdict is None and _header_words(rows[short][1], [])):
                return short
        if reading.header:
            is_above = below[1:] and not _header_words(cells, [])
            if (
                is_above
                and _header_words(below[0], below[1:]) > 1
                and _verdict(below[0], below[1:])
            ):
                continue
            return at
        verdict = _verdict(cells, below) if below else not any(map(is_value, cells)) and None
        if not below and verdict is None and _header_words(cells, []) >= min(2, width):
            verdict = True
        if found is not None:
            # A title with several cells, above the real header.
            if verdict and _header_words(cells, below) > _header_words(rows[found][1], below):
                return at
            return found
        if verdict is None:
            raise InputError(
                f"{path}, line {line}: cannot tell whether {', '.join(cells[:6])!r} is a header or "
                f"the first row. Say which with {option('header', 'true')} or --no-header."
            )
        if not verdict:
            return None
        found = at
    return found
