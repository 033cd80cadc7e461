"""The files that a command writes. They are checked before any work, and never replace paid samples."""

import filecmp
import itertools
import os
import re
import shutil
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from expdesign.support.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from expdesign.model import Counts
    from expdesign.reporting import Reportable

#: Endings that promise a format in which no table and no report is written.
_FOREIGN = re.compile(
    r"\.(xlsb?|ods|numbers|jsonl?|np[yz]|pkl|pickle|feather|h5|zip|tar|bz2|xz|zst|pdf|png|svg|docx|md|tex)"
)
_TABLES = ("output", "samples", "by_state")


class Outputs:
    """The `paths` that a command's options name, such as ``by_state``. ``figures`` is a folder.

    They must be writable, and differ from `inputs` and from each other. Each method writes its file if that
    was asked for. A failure inside ``with`` tells where the samples are.
    """

    def __init__(self, inputs: Iterable[Any], **paths: str | None) -> None:
        self.inputs = [path for path in inputs if path is not None]
        self.paths = {option: path for option, path in paths.items() if path is not None}
        #: Where the samples were written, a store apart.
        self.samples_file: str | None = None
        self._written: dict[str, str] = {}
        self._check()

    def _check(self) -> None:
        from expdesign.support.files import check_output

        taken: dict[Path, str] = {}
        for option, path in self.paths.items():
            flag, suffix = f"--{option.replace('_', '-')}", Path(path).suffix.lower()
            if not path:
                raise InputError(f"{flag} needs a name")
            if option in (*_TABLES, "report") and _FOREIGN.fullmatch(suffix):
                kinds = ".html" if option == "report" else ".csv, .tsv, .xlsx or .parquet"
                raise InputError(f"{flag} writes no {suffix} file: end its name in {kinds}")
            check_output(Path(path, "figure.png") if option == "figures" else path, self.inputs)
            if (first := taken.setdefault(Path(path).resolve(), flag)) != flag:
                raise InputError(f"{first} and {flag} both name {path}: give each its own")

    def add_folders(self, **folders: str | None) -> None:
        """Take further options, which name folders. The job that fills one checks the files in it."""
        report = self.paths.get("report")
        for option, folder in folders.items():
            if folder is None:
                continue
            if not folder:
                raise InputError(f"--{option} needs a name")
            if report is not None and Path(report).resolve() == Path(folder).resolve():
                raise InputError(f"--report and --{option} both name {folder}: give each its own")
            self.paths[option] = folder

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is not None and self.kept:
            error.add_note(f"The samples are safe in {self.kept}.")

    @property
    def kept(self) -> str | None:
        """The file or the store that holds the samples."""
        return self.samples_file or self.paths.get("store")

    @property
    def written(self) -> str:
        """A line for each file that was written."""
        return "\n".join(f"Wrote {what} to {path}" for what, path in self._written.items())

    def write(self, what: str, write: Callable[[str], object], option: str = "output") -> None:
        """Have `write` put `what` at the path of `option`."""
        if path := self.paths.get(option):
            write(path)
            self._written[what] = path

    def table(self, what: str, frame: "Callable[[], pd.DataFrame]", option: str = "output") -> None:
        """Write the table that `frame` makes."""
        from expdesign.support.files import write_table

        self.write(what, lambda path: write_table(frame(), path), option)

    def report(self, result: "Reportable") -> None:
        """Write the page of `result`, and its figures."""
        if self.paths.keys() & {"report", "figures"}:
            page = result.page()
            self.write("the report", page.save, "report")
            self.write("the figures", page.save_figures, "figures")

    def samples(self, counts: "Counts", option: str = "samples", *, paid: bool, new: bool = True) -> None:
        """Write a log. Samples that are `paid` and `new` get a file of their own if they have no place."""
        from expdesign.sources import write_log
        from expdesign.support.files import spare_folder

        if paid and new and not self.paths.keys() & {option, "store"}:
            self.paths[option] = str(spare_folder() / f"expdesign-samples-{counts.fingerprint[:8]}.csv")
        self._keep("the samples", partial(write_log, counts), option, paid=paid)

    def returns(self, returns: "Callable[[], pd.DataFrame]", option: str = "samples", *, paid: bool) -> None:
        """As `samples`, for the returns of rollouts."""
        from expdesign.support.files import spare_folder, write_table

        if paid and not self.paths.keys() & {option, "store"}:
            self.paths[option] = unused_name(spare_folder() / "expdesign-rollouts.csv")
        self._keep("the rollouts' returns", lambda path: write_table(returns(), path), option, paid=paid)

    def _keep(self, what: str, write: Callable[[str], object], option: str, *, paid: bool) -> None:
        """Where samples are `paid`, an earlier file with other content is set aside."""
        if option not in self.paths:
            return
        target, aside = Path(path := self.paths[option]), None
        if paid and target.is_file() and target.stat().st_size:
            aside = Path(shutil.copy2(target, unused_name(target.with_name(f"earlier-{target.name}"))))
        try:
            self.write(what, write, option)
            self.samples_file = path
        finally:
            if aside is not None and filecmp.cmp(aside, target, shallow=False):
                aside.unlink()
            elif aside is not None:
                self._written[f"the earlier {path}"] = str(aside)


def unused_name(name: str | Path) -> str:
    """`name`, or where a file has that name, the first free one of ``name-2``, ``name-3`` and so on."""
    path = Path(name)
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return str(next(name for name in itertools.chain([path], numbered) if not os.path.lexists(name)))
