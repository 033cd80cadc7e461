"""From a file or a data frame to the cells of the wanted columns. Nothing is interpreted here."""

import csv
import io
import itertools
import os
import warnings
import zipfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from expdesign.sources.columns import HEADER_ROWS, Cells, Wanted
from expdesign.sources.episodes import steps_frame
from expdesign.sources.labels import spell
from expdesign.sources.text import read_text
from expdesign.support.errors import InputError
from expdesign.support.files import EXCEL_SUFFIXES, PARQUET_SUFFIXES
from expdesign.support.limits import MAX_FILE_BYTES, MAX_ROWS, refuse_above
from expdesign.support.options import TableSource

_NOT_READ = (".xls", ".xlsb", ".ods", ".numbers", ".pkl", ".pickle", ".rds", ".rdata", ".dta", ".sav", ".mat")


def read_cells(source: TableSource, wanted: Wanted) -> Cells:
    """Read `source` in the format that its type or its suffix gives: by default, text."""
    if (steps := steps_frame(source)) is not None:
        return _from_frame(steps, wanted, "the episodes")
    if isinstance(source, pa.Table):
        return _from_arrow(source.schema, source.num_rows, source.select, wanted, "the table")
    if isinstance(source, pd.DataFrame | Mapping):
        return _from_frame(source, wanted, "the table")
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a table is a file or a data frame, not {type(source).__name__}")
    path = Path(source)
    suffix = path.suffix.lower()
    if suffix in _NOT_READ:
        raise InputError(f"{path}: {suffix} files are not read. Save it as CSV, .xlsx or Parquet")
    readers = {
        **dict.fromkeys(EXCEL_SUFFIXES, _excel),
        **dict.fromkeys(PARQUET_SUFFIXES, _parquet),
        **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), _arrow),
    }
    try:
        refuse_above(path.stat().st_size, MAX_FILE_BYTES, f"bytes in {path}")
        return readers.get(suffix, read_text)(path, wanted)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as 'CSV UTF-8'") from error
    except (pa.ArrowException, csv.Error, zipfile.BadZipFile, KeyError, SyntaxError) as error:
        advice = ": save it as 'CSV UTF-8'" if "UTF8" in str(error) else ""
        raise InputError(f"{path} cannot be read ({error}){advice}") from error


def _excel(path: Path, wanted: Wanted) -> Cells:
    from openpyxl import load_workbook

    data = path.read_bytes()
    with warnings.catch_warnings(action="ignore"):  # About styles and extensions, which are not read.
        book = load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        sheets = {}
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Some programs record a size that leaves rows out.
            rows = sheet.iter_rows()
            if head := list(itertools.islice(rows, HEADER_ROWS)):
                texts = [[spell(cell.value) for cell in row] for row in head]
                best = wanted.best_row(texts)
                sheets[sheet.title] = (best, texts[best], itertools.chain(head[best + 1 :], rows))
        if not sheets:
            raise InputError(f"{path} is empty")
        scores = {title: wanted.score(header) for title, (_, header, _) in sheets.items()}
        top = max(scores, key=lambda title: scores[title])
        above, header, body = sheets[top]
        located = wanted.locate(header, str(path))
        if rivals := [title for title in scores if title != top and scores[title][:2] == scores[top][:2]]:
            raise InputError(
                f"{path}: the sheets {top!r} and {rivals[0]!r} both fit. Save each in its own file"
            )
        checked = {k for field, k in located.items() if field in (*wanted.required, *wanted.optional)}
        lines, doubtful = _sheet_texts(body, checked, f"{path}, sheet {top!r}", _awaits_calculation(data))
        if doubtful:
            sheet = load_workbook(io.BytesIO(data), read_only=True)[top]
            sheet.reset_dimensions()
            for cell in itertools.chain.from_iterable(sheet.iter_rows()):
                if cell.data_type == "f" and (cell.row, cell.column) in doubtful:
                    raise InputError(
                        f"{path}, sheet {top!r}, cell {cell.coordinate}: the formula has no saved value. "
                        "Open the workbook in a spreadsheet and save it, or write the values themselves"
                    )
    columns = {
        field: pa.chunked_array([[line[k] if k < len(line) else "" for line in lines]], pa.string())
        for field, k in located.items()
    }
    return Cells(str(path), header, located, columns, range(above + 2, above + 2 + len(lines)))


def _sheet_texts(
    rows: Iterable[Any], checked: set[int], place: str, uncalculated: bool
) -> tuple[list[list[str]], set[tuple[int, int]]]:
    """Each cell's text, and the (row, column) of the `checked` cells that may be formulas without values."""
    lines, doubtful = [], set()
    for row in rows:
        lines.append([spell(cell.value).replace("_x000D_", "\r") for cell in row])
        for cell in (row[k] for k in checked if k < len(row)):
            if cell.data_type == "e":
                raise InputError(
                    f"{place}, cell {cell.coordinate}: {cell.value} is an error value: mend that cell"
                )
            # A formula that gave empty text is saved as text. A cell that the file leaves out has no row.
            is_unset = cell.value is None or (uncalculated and cell.value == 0)
            if is_unset and cell.data_type == "n" and hasattr(cell, "row"):
                doubtful.add((cell.row, cell.column))
    return lines, doubtful


def _awaits_calculation(workbook: bytes) -> bool:
    """Whether a workbook's writer left its formulas to the reader. XlsxWriter then saves them as 0."""
    with zipfile.ZipFile(io.BytesIO(workbook)) as archive:
        part = "xl/workbook.xml"
        return part in archive.namelist() and b'fullCalcOnLoad="1"' in archive.read(part)


def _parquet(path: Path, wanted: Wanted) -> Cells:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        return _from_arrow(file.schema_arrow, file.metadata.num_rows, file.read, wanted, str(path))


def _arrow(path: Path, wanted: Wanted) -> Cells:
    with pa.OSFile(str(path)) as file:
        is_stream = file.read(6) != b"ARROW1"  # Only the format for files begins with its name.
        file.seek(0)
        table = (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(file).read_all()
    return _from_arrow(table.schema, table.num_rows, table.select, wanted, str(path))


def _from_arrow(
    schema: pa.Schema, size: int, read: Callable[[list[str]], pa.Table], wanted: Wanted, name: str
) -> Cells:
    refuse_above(size, MAX_ROWS, f"rows in {name}")
    # pandas saves an index of evenly spaced whole numbers as a note in the schema, with no column.
    indices = {
        index["name"]: pa.chunked_array([index["start"] + index["step"] * np.arange(size)])
        for index in (schema.pandas_metadata or {}).get("index_columns", ())
        if isinstance(index, dict) and index["name"] not in (None, *schema.names)
    }
    header = [*map(str, indices), *schema.names]
    located = wanted.locate(header, name)
    titles = {field: header[position] for field, position in located.items()}
    table = read([title for title in dict.fromkeys(titles.values()) if title not in indices])
    columns = {
        field: indices[title] if title in indices else _plain(table[title]) for field, title in titles.items()
    }
    return Cells(name, header, located, columns, range(1, size + 1))


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A column as numbers, truth values or text."""
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or column.type == pa.bool_():
        return column
    return column.cast(pa.string())


def _from_frame(source: pd.DataFrame | Mapping[str, Any], wanted: Wanted, name: str) -> Cells:
    try:
        frame = source if isinstance(source, pd.DataFrame) else pd.DataFrame(dict(source))
    except ValueError as error:
        raise InputError(f"{name} needs columns of one length, with one value a row: {error}") from error
    refuse_above(len(frame), MAX_ROWS, f"rows in {name}")
    if any(level is not None and level not in frame.columns for level in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    header = [str(title) for title in frame.columns]
    located = wanted.locate(header, name)
    typed = {field: frame.iloc[:, k] for field, k in located.items()}
    columns = {field: _from_series(column) for field, column in typed.items()}
    return Cells(name, header, located, columns, range(1, len(frame) + 1), typed=typed)


def _from_series(column: pd.Series) -> pa.ChunkedArray:
    if column.dtype.kind in "biuf" or isinstance(column.dtype, pd.StringDtype):
        return _plain(pa.chunked_array(pa.table({"cells": pa.array(column, from_pandas=True)})["cells"]))
    try:
        codes, values = pd.factorize(column)
    except TypeError as error:
        raise InputError(f"the column {column.name!r} holds lists or arrays: use tuples or text") from error
    texts = pa.array([*map(spell, values), ""], pa.string())
    return pa.chunked_array([texts.take(codes % len(texts))])
