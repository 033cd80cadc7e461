"""Delimited text: finding the header and the separator, and splitting lines into cells."""

import contextlib
import csv
import io
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from expdesign.sources.columns import HEADER_ROWS, Cells, Wanted
from expdesign.sources.labels import first_rows
from expdesign.support.arrays import Bools, Ints
from expdesign.support.errors import InputError
from expdesign.support.limits import MAX_ROWS, refuse_above

_SEPARATORS = (",", ";", "\t", "|")
#: The header is sought in this much of a file, and a file is long if it has more.
_HEAD_BYTES = 1 << 20
#: The fields of a log whose lines can be counted in any order.
_UNORDERED = {"state", "action", "reward", "next_state", "terminated", "truncated", "done", "batch"}
_CASSANDRA = re.compile(rb"^ *(?:T *:|values *: *(?:reward|cost))", re.MULTILINE)


def read_text(path: Path, wanted: Wanted) -> Cells:
    """Read a UTF-8 file. With ``tally``, a long log may come back with each distinct line once."""
    data = pa.input_stream(path, "gzip").read() if path.suffix.lower() == ".gz" else path.read_bytes()
    if len(data) > 2 * MAX_ROWS:
        refuse_above(_count_lines(pa.py_buffer(data)) - 1, MAX_ROWS, f"rows in {path}")
    header, separator, above, start = _find_header(data[:_HEAD_BYTES], wanted, path)
    if wanted.score(header)[0] < len(wanted.required) and _CASSANDRA.search(data[:_HEAD_BYTES]):
        raise InputError(
            f"{path} is in Cassandra's MDP or POMDP format, which is not read. Write its T and R entries as "
            "a table state, action, next_state, probability, reward, or load them as arrays for from_arrays"
        )
    located = wanted.locate(header, str(path))
    body = pa.py_buffer(data)[start:] if start < len(data) else pa.py_buffer(b"\n")
    quoted, positions = data.find(b'"', start) >= 0, sorted(set(located.values()))

    def cells(lines: pa.Buffer) -> Cells:
        table, skipped = _parse(lines, separator, quoted, len(header), positions, path, above)
        numbers = range(above + 1, above + 1 + table.num_rows + len(skipped))
        kept = np.delete(np.arange(numbers.start, numbers.stop), skipped) if skipped else numbers
        columns = {field: table[str(position)] for field, position in located.items()}
        return Cells(str(path), header, located, columns, kept, "line", separator)

    if wanted.tally and "next_state" in located and located.keys() <= _UNORDERED and _repeats(body):
        distinct, order = _distinct_lines(body)
        first = first_rows(order)
        with contextlib.suppress(InputError):  # Reading every line, below, names the right one.
            found = cells(distinct)
            if len(found.lines) == len(first) and _are_quotes_paired(distinct):
                found.columns["count"] = pa.chunked_array([np.bincount(order)])
                return found._replace(lines=first + above + 1, file_order=order)
    found = cells(body)
    if quoted and len(found.lines) < _count_lines(body):
        _check_quotes(data[start:], separator, path, above)
    return found


def _find_header(head: bytes, wanted: Wanted, path: Path) -> tuple[list[str], str, int, int]:
    """The header, the separator, and the numbers of lines and of bytes up to the header's end."""
    raw = head.splitlines(keepends=True)[:HEADER_ROWS]
    lines = [line.decode("utf-8-sig") for line in raw]
    if not any(map(str.strip, lines)):
        raise InputError(f"{path} is empty")
    choices = [
        (row, mark) for row, line in enumerate(lines) for mark in _SEPARATORS if mark in line or mark == ","
    ]
    headers = [next(csv.reader([lines[row]], delimiter=mark, skipinitialspace=True)) for row, mark in choices]
    best = wanted.best_row(headers)
    row, separator = choices[best]
    return headers[best], separator, row + 1, sum(map(len, raw[: row + 1]))


def _line_breaks(text: pa.Buffer) -> Iterator[tuple[int, Bools]]:
    """For each block of `text` that fits the processor's cache, its start and which bytes end a line."""
    codes = np.frombuffer(text, np.uint8)
    return ((k, codes[k : k + _HEAD_BYTES] == ord("\n")) for k in range(0, len(codes), _HEAD_BYTES))


def _count_lines(text: pa.Buffer) -> int:
    return sum(int(np.count_nonzero(breaks)) for _, breaks in _line_breaks(text))


def _repeats(body: pa.Buffer) -> bool:
    """Whether the text is long, and enough of its first lines repeat that parsing each only once will pay."""
    if len(body) <= _HEAD_BYTES:
        return False
    lines = body[:_HEAD_BYTES].to_pybytes().split(b"\n")
    return len(set(lines)) < 0.98 * len(lines)


def _are_quotes_paired(lines: pa.Buffer) -> bool:
    text = lines.to_pybytes()
    return b'"' not in text or all(line.count(b'"') % 2 == 0 for line in text.split(b"\n"))


def _distinct_lines(body: pa.Buffer) -> tuple[pa.Buffer, Ints]:
    """The distinct lines as one text, and the position of each line among them."""
    last = [] if body[-1] == ord("\n") else [[len(body)]]
    ends = [np.flatnonzero(breaks) + (start + 1) for start, breaks in _line_breaks(body)]
    offsets = np.concatenate([[0], *ends, *last], dtype=np.int64)
    lines = pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), body])
    encoded = lines.dictionary_encode()
    distinct, order = encoded.dictionary, encoded.indices.to_numpy()
    return distinct.buffers()[2][: distinct.total_values_length], order


def _parse(
    body: pa.Buffer, separator: str, quoted: bool, width: int, positions: list[int], path: Path, above: int
) -> tuple[pa.Table, list[int]]:
    """The text of the columns at `positions`, and the rows left out for holding nothing but spaces."""
    skipped: list[int] = []
    ragged: list[Any] = []

    def on_ragged(row: Any) -> str:
        if row.text.replace(separator, "").strip():
            ragged.append(row)
            return "error"
        skipped.append(row.number - 1)
        return "skip"

    def parse(handler: Callable[[Any], str] | None) -> pa.Table:
        names, kept = [str(k) for k in range(width)], [str(k) for k in positions]
        return pyarrow.csv.read_csv(
            body,
            pyarrow.csv.ReadOptions(column_names=names, use_threads=handler is None),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=quoted,
                ignore_empty_lines=False,
                invalid_row_handler=handler,
            ),
            pyarrow.csv.ConvertOptions(include_columns=kept, column_types=dict.fromkeys(kept, pa.string())),
        )

    if len(body) > _HEAD_BYTES:
        with contextlib.suppress(pa.ArrowInvalid):  # All cores are quicker, but only one can number the rows.
            return parse(None), []
    try:
        return parse(on_ragged), skipped
    except pa.ArrowInvalid:
        if not ragged:
            raise
    row = ragged[0]
    raise InputError(
        f"{path}, line {above + row.number}: {row.text[:80]!r} has {row.actual_columns} fields, "
        f"but the header has {width}"
    )


def _check_quotes(body: bytes, separator: str, path: Path, above: int) -> None:
    """Some cells span lines. Raise if that is due to a stray quote, which would swallow the rows after it."""
    rows = csv.reader(
        io.StringIO(body.decode(errors="replace"), newline=""), delimiter=separator, strict=True
    )
    line = 0
    try:
        for _ in rows:
            line = rows.line_num
    except csv.Error:
        raise InputError(
            f"{path}, line {above + line + 1}: a quote opens a cell and never closes it"
        ) from None
