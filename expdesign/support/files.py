"""Files. They are written whole or not at all, never over an input, and with users' text kept as text."""

import os
import re
import secrets
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeAlias, TypeGuard

import numpy as np
import pandas as pd

from expdesign.support.errors import ExpdesignError, InputError, import_extra
from expdesign.support.limits import MAX_FILE_BYTES, refuse_above
from expdesign.support.progress import report, tracked

FilePath: TypeAlias = str | os.PathLike[str]

_ROWS_AT_ONCE = 200_000
EXCEL_SUFFIXES = (".xlsx", ".xlsm")
PARQUET_SUFFIXES = (".parquet", ".pq")
_EXCEL_ROWS = 1_048_575

#: What a spreadsheet shows, and saves, for a formula that failed.
ERROR_VALUE = re.compile(r"#(?:N/A|NV|DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!|WERT!|BEZUG!|SPILL!|CALC!)\Z")
#: What a spreadsheet takes for a formula or an error, after any apostrophes. A signed number is neither.
_FORMULA = re.compile(rf"'*(?:(?![+-][\d.]*(?:[eE][+-]?\d+)?\Z)[=+\-@]|{ERROR_VALUE.pattern})")


def escape(text: str) -> str:
    """`text`, behind an apostrophe if a spreadsheet would run it as a formula."""
    return "'" + text if _FORMULA.match(text) else text


def unescape(text: str) -> str:
    """The inverse of `escape`."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def _as_typed(text: str) -> str:
    """For formats that tell text from formulas: `text`, escaped only where reading would change it."""
    return text if unescape(text) == text else escape(text)


def spare_folder() -> Path:
    """Where a file goes that the user named no place for: the current folder if it can be written."""
    return Path() if os.access(Path(), os.W_OK) else Path(tempfile.gettempdir())


def check_output(path: FilePath, inputs: Iterable[FilePath] = ()) -> Path:
    """Raise unless `path` can be written and is none of `inputs`, under any name. Call it before costly work.

    Entries of `inputs` that name no file, such as a built-in problem, are passed over.
    """
    try:
        target = Path(path).resolve()
        if target.is_dir():
            raise InputError(f"{path} is a folder: give the name of a file to write")
        if target.exists() and any(is_file(source) and target.samefile(source) for source in inputs):
            raise InputError(f"{path} is an input of this job and would be overwritten: choose another name")
        folder = next(parent for parent in target.parents if parent.exists())
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}") from error
    if not _is_stream(Path(path)) and not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"{path} cannot be written: {folder} is not a folder that you may write to")
    return Path(path)


def is_file(value: Any) -> TypeGuard[FilePath]:
    """Whether `value` is the path of a file. Any label may be asked about, however long."""
    return isinstance(value, str | os.PathLike) and os.path.isfile(value)  # noqa: PTH113


def is_array_file(value: Any) -> TypeGuard[FilePath]:
    """Whether `value` names a file of named arrays."""
    return isinstance(value, str | os.PathLike) and Path(value).suffix.lower() in (".npz", ".h5", ".hdf5")


def read_arrays(path: FilePath) -> dict[str, np.ndarray]:
    """The arrays of an ``.npz`` file, or those at the top of an HDF5 file, by their names in lower case."""
    try:
        if Path(path).suffix.lower() != ".npz":
            h5py = import_extra("h5py", "minari")
            with h5py.File(path, "r") as file:
                stored = {key.lower(): each for key, each in file.items() if isinstance(each, h5py.Dataset)}
                refuse_above(sum(each.nbytes for each in stored.values()), MAX_FILE_BYTES, f"bytes in {path}")
                return {key: each[()] for key, each in stored.items()}
        with zipfile.ZipFile(path) as archive:
            refuse_above(
                sum(entry.file_size for entry in archive.infolist()), MAX_FILE_BYTES, f"bytes in {path}"
            )
        with np.load(path, allow_pickle=False) as file:
            return {key.lower(): file[key] for key in file}
    except InputError:
        raise
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} cannot be read as plain arrays (pickles are never loaded): {error}"
        ) from error


def _is_stream(path: Path) -> bool:
    """Whether `path` is a pipe or a device, which is written to and never replaced."""
    return path.exists() and not path.is_file()


def write_whole(
    path: FilePath, content: str | bytes | Callable[[Path], object], *, inputs: Iterable[FilePath] = ()
) -> Path:
    """Write a file whole or not at all, with any folders that it needs, and never over one of `inputs`.

    `content` is text, bytes, or a function that writes to the path it is given, which has the same suffix.
    """
    target = check_output(path, inputs)
    try:
        if _is_stream(target):
            _fill(target, content)
        else:
            _replace(target.resolve(), content)
    except OSError as error:
        raise ExpdesignError(f"{target} could not be written: {error.strerror or error}") from error
    return target


def _fill(path: Path, content: str | bytes | Callable[[Path], object]) -> None:
    if callable(content):
        content(path)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def _replace(target: Path, content: str | bytes | Callable[[Path], object]) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{secrets.token_hex(4)}{target.suffix}")
    try:
        _fill(draft, content)
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_table(frame: pd.DataFrame, path: FilePath, *, inputs: Iterable[FilePath] = ()) -> Path:
    """Write `frame` with `write_whole`: as TSV, Excel or Parquet where the suffix says so, else as CSV.

    A label such as ``=1+1`` stays text in a spreadsheet, and this package reads it back as typed.
    """
    suffix = Path(path).suffix.lower()
    if suffix in EXCEL_SUFFIXES:
        if len(frame) > _EXCEL_ROWS:
            raise InputError(
                f"{path}: {len(frame):,} rows do not fit in an Excel sheet: use .csv or .parquet"
            )
        return write_whole(path, lambda draft: _write_excel(frame, draft), inputs=inputs)
    if suffix in PARQUET_SUFFIXES:
        return write_whole(
            path, lambda draft: _texts(frame, _as_typed).to_parquet(draft, index=False), inputs=inputs
        )
    safe = _texts(frame, escape).rename(columns=lambda name: escape(str(name)))
    separator = "\t" if Path(path).name.lower().removesuffix(".gz").endswith(".tsv") else ","
    # The writer quotes a cell only for the characters of its own line ending.
    has_return = any(
        "\r" in text for _, cells in safe.select_dtypes("string").items() for text in cells.dropna().unique()
    )
    # A plain file grows in parts, for progress to show. An archive could not be added to.
    size = _ROWS_AT_ONCE if suffix in (".csv", ".tsv") else len(safe) + 1
    layout = {"sep": separator, "index": False, "lineterminator": "\r\n" if has_return else "\n"}

    def write(draft: Path) -> None:
        for first in range(0, max(len(safe), 1), size):
            report("writing", first, len(safe))
            safe[first : first + size].to_csv(draft, mode="a" if first else "w", header=not first, **layout)

    return write_whole(path, write, inputs=inputs)


def _texts(frame: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
    """`frame`, with `change` applied to the text of each label: each cell of a column that is not numeric."""
    changed = frame.copy()
    for position, (_, column) in enumerate(frame.items()):
        if not pd.api.types.is_numeric_dtype(column):
            codes, labels = pd.factorize(column)
            texts = pd.array([*(change(str(label)) for label in labels), None], dtype="string")
            changed.isetitem(position, texts[codes])
    return changed


def _write_excel(frame: pd.DataFrame, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return None if pd.isna(value) else str(value) if abs(value) == float("inf") else value
        if ILLEGAL_CHARACTERS_RE.search(value):
            raise InputError(f"Excel cannot hold the control character in {value!r}: use .csv or .parquet")
        text = WriteOnlyCell(sheet, value.replace("\r", "_x000D_"))  # XML would make a line feed of it.
        text.data_type = "s"  # Never a formula, nor an error such as #N/A.
        return text

    sheet.append([cell(str(name)) for name in frame.columns])
    for row in tracked("writing", _texts(frame, _as_typed).itertuples(index=False), len(frame)):
        sheet.append([cell(value) for value in row])
    book.save(path)
