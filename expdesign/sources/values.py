"""From a column of cells to its values: labels, flags, and numbers however people write them."""

import contextlib
import math
import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from expdesign.sources.labels import Labels, spell
from expdesign.support.arrays import Bools, Floats, Ints, by_halves
from expdesign.support.files import unescape

_FLAGS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "wahr", "vrai"), 1),
    **dict.fromkeys(("false", "f", "no", "n", "0", "falsch", "faux", ""), 0),
}
#: Labels that `_clean` is sure to leave as they are.
_CLEAN = r"^([\w(-](.*[\w)])?)?$"


def take(column: pa.ChunkedArray, rows: Ints) -> pa.ChunkedArray:
    """`column.take`, which for rows in order does not first copy all the chunks into one."""
    if column.num_chunks < 2 or (rows[1:] < rows[:-1]).any():
        return column.take(rows)
    starts = np.cumsum([0, *map(len, column.chunks)])
    parts = np.split(rows, np.searchsorted(rows, starts[1:-1]))
    return pa.chunked_array(
        [column.chunk(k).take(part - starts[k]) for k, part in enumerate(parts) if len(part)], column.type
    )


def distinct(column: pa.ChunkedArray) -> tuple[Ints, pa.Array]:
    """The position of each row's value among the distinct values of a column, and those values."""
    chunks = column.dictionary_encode("encode" if column.null_count else "mask").chunks
    if not chunks:
        return np.zeros(0, np.int64), pa.array([], column.type)
    return np.concatenate([chunk.indices.to_numpy() for chunk in chunks]), chunks[-1].dictionary


def labels_of(codes: Ints, values: pa.Array) -> Labels:
    """The labels that distinct `values` spell. Those that differ only in spaces become one."""
    values = values.cast(pa.string()) if pa.types.is_integer(values.type) else values
    if (
        values.type == pa.string()
        and pc.all(pc.match_substring_regex(values, _CLEAN), skip_nulls=False).as_py()
    ):
        return Labels(codes, values.to_pylist())
    return Labels(codes, []).renamed([_clean(spell(value)) for value in values.to_pylist()])


def _clean(text: str) -> str:
    """A label without the spaces around it, nor the quotes that a space after the separator leaves on it."""
    label = text.strip()
    if text[:1] == " " and len(label) > 1 and label[0] == label[-1] == '"':
        label = label[1:-1].strip()
    return unescape(label)


def is_blank(column: pa.ChunkedArray) -> Bools:
    """Which cells hold nothing but spaces."""
    if column.type != pa.string():
        return column.is_null(nan_is_null=True).to_numpy()
    return _computed(
        lambda cells: pc.or_(pc.equal(cells, ""), pc.utf8_is_space(cells)).fill_null(True), column
    )


def _computed(function: Callable[[pa.ChunkedArray], pa.ChunkedArray], column: pa.ChunkedArray) -> np.ndarray:
    """`function` of each cell."""
    halves = by_halves(lambda rows: function(column[rows]), len(column))
    return pa.chunked_array([chunk for half in halves for chunk in half.chunks], halves[0].type).to_numpy()


def flag(name: str) -> int:
    """1 or 0, or −1 for a text that is no flag."""
    try:
        value = _FLAGS[name.casefold()] if name.casefold() in _FLAGS else float(name.replace(",", "."))
    except ValueError:
        value = math.nan
    return int(value) if value in (0, 1) else -1


def as_flags(column: pa.ChunkedArray) -> Bools | None:
    """A column of only flags, or of crosses and empty cells, of which some are set; None for any other."""
    if len(column[:1000].unique()) > len(_FLAGS):
        return None
    codes, texts = distinct(column)
    names = [spell(text).strip() for text in texts.to_pylist()]
    values = [1 if name.casefold() == "x" else flag(name) for name in names]
    is_all_marked = {*values} == {1} and not any(name[:1].isdigit() for name in names)
    return np.array(values, np.bool_)[codes] if is_all_marked or {*values} == {0, 1} else None


def numbers(column: pa.ChunkedArray, separator: str, *, whole: bool) -> tuple[Floats, Bools]:
    """Like `read_numbers`, and quick where the cells are plain numbers."""
    if separator != ";" or column.type != pa.string():  # There, 1.250 may be a thousand and more.
        with contextlib.suppress(pa.ArrowInvalid):
            values = _computed(lambda cells: cells.cast(pa.float64(), safe=False), column)
            return values, np.zeros(len(values), np.bool_)
    codes, texts = distinct(column)
    values, ambiguous = read_numbers(texts.fill_null(""), separator, whole=whole)
    return values[codes], ambiguous[codes]


def read_numbers(texts: pa.Array, separator: str, *, whole: bool) -> tuple[Floats, Bools]:
    """The value of each text in a column, NaN where it is no number; and which can be read in two ways.

    The decimal mark is the one that fits more cells. Where both fit, as in a column that has only ``1.250``,
    the file's `separator` decides: it is a point unless semicolons separate the fields, and then a comma,
    unless the numbers are `whole`. Every other case is ambiguous.
    """
    texts = _plain_numbers(texts)
    pointed, commaed = _numbers_with(texts, ".", ","), _numbers_with(texts, ",", ".")
    misfits = np.isnan(pointed).sum() - np.isnan(commaed).sum()
    if misfits == 0 and whole:
        misfits = (pointed != np.floor(pointed)).sum() - (commaed != np.floor(commaed)).sum()
    if misfits != 0:
        return pointed if misfits < 0 else commaed, np.zeros(len(texts), np.bool_)
    usual = "," if separator == ";" else "."
    is_usual = pc.match_substring(texts, usual).to_numpy(zero_copy_only=False) & (usual == "." or not whole)
    differs = np.abs(pointed - commaed) > 0
    return commaed if usual == "," else pointed, differs & ~is_usual


def _plain_numbers(texts: pa.Array) -> pa.Array:
    """`texts` without their one sign of currency, and with ``-`` for ``−`` and for brackets."""
    texts = pc.replace_substring(pc.utf8_normalize(texts, "NFKC"), "−", "-")
    signs = [sign for sign in "$€£¥" if pc.any(pc.match_substring(texts, sign)).as_py()]
    if len(signs) == 1:
        texts = pc.replace_substring_regex(texts, f" ?[{signs[0]}] ?", "")
    return pc.replace_substring_regex(pc.utf8_trim_whitespace(texts), r"^\((.*)\)$", r"-\1")


def _numbers_with(texts: pa.Array, decimal: str, thousands: str) -> Floats:
    mark, between = re.escape(decimal), f"[{thousands} '’]"
    digits = rf"(([1-9]\d{{0,2}}({between}\d{{3}})+|\d+)({mark}\d*)?|{mark}\d+)"
    fits = pc.match_substring_regex(texts, rf"^[+-]?({digits}([eE][+-]?\d+)?( ?%)?|(?i:inf|infinity))$")
    bare = pc.replace_substring_regex(pc.if_else(fits, texts, "nan"), f"{between}|%", "")
    values = pc.replace_substring(bare, decimal, ".").cast(pa.float64()).to_numpy(zero_copy_only=False)
    return np.where(pc.ends_with(texts, "%").to_numpy(zero_copy_only=False), values / 100, values)
