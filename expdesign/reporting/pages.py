"""A page of tables and figures: one self-contained HTML file, Markdown, or a folder of files."""

import base64
import inspect
import platform
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from importlib import metadata, resources
from pathlib import Path

from expdesign.reporting.charts import Chart
from expdesign.reporting.policies import PolicyGrid
from expdesign.reporting.screen import Screen
from expdesign.reporting.tables import Table
from expdesign.reporting.text import markdown
from expdesign.support.files import FilePath, write_table, write_whole

_PACKAGES = ("expdesign", "numpy", "scipy", "pandas", "numba", "cvxpy", "clarabel", "gymnasium", "icu-sepsis")


@dataclass(frozen=True)
class Heading:
    """The title of the parts that follow."""

    text: str


Part = Heading | PolicyGrid | Table | Chart | str


@dataclass(frozen=True, eq=False)
class Page:
    """A report. Every text in it is shown as it is.

    Attributes
    ----------
    answer
        What the reader came for, in a sentence or two.
    parts
        Headings, policies, tables, figures and paragraphs, in order.
    warnings
        What the reader must know before the answer.
    assumptions
        Sentences on what the answer rests on.
    facts
        How the page was made, such as the seed and the versions.
    """

    title: str
    answer: str
    parts: Sequence[Part]
    _: KW_ONLY
    warnings: Sequence[str] = ()
    assumptions: Sequence[str] = ()
    facts: Mapping[str, object] = field(default_factory=dict)

    @property
    def tables(self) -> list[Table]:
        """The tables among the parts, a policy's too."""
        parts = (part.table if isinstance(part, PolicyGrid) else part for part in self.parts)
        return [part for part in parts if isinstance(part, Table)]

    @property
    def charts(self) -> list[Chart]:
        """The figures among the parts."""
        return [part for part in self.parts if isinstance(part, Chart)]

    def to_html(self) -> str:
        """One page that loads nothing else and runs no script."""
        import jinja2

        template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
        engine = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
        engine.filters["kind"] = lambda part: type(part).__name__
        engine.filters["svg"] = lambda chart: base64.b64encode(chart.render("svg")).decode()
        return engine.from_string(template).render(page=self)

    def to_markdown(self) -> str:
        """The page in Markdown. It finds each figure beside it, as NAME.png."""
        sections = [
            f"# {markdown(self.title)}",
            *map(_markdown_part, [*self.warnings, self.answer, *self.parts]),
        ]
        for heading, items in [
            ("Assumptions", self.assumptions),
            ("How this was made", [f"{name}: {fact}" for name, fact in self.facts.items()]),
        ]:
            if items:
                sections += [f"## {heading}", "\n".join(f"- {markdown(item)}" for item in items)]
        return "\n\n".join(section.strip() for section in sections if section) + "\n"

    def save(self, path: FilePath, *, inputs: Iterable[FilePath] = ()) -> Path:
        """Write the HTML page, but never over one of `inputs`."""
        return write_whole(path, self.to_html(), inputs=inputs)

    def save_tables(self, folder: FilePath, *, latex: bool = True) -> None:
        """Write each table into `folder` as NAME.csv, at full precision, and as NAME.tex."""
        for table in self.tables:
            write_table(table.frame, Path(folder, f"{table.name}.csv"))
            if latex:
                write_whole(Path(folder, f"{table.name}.tex"), table.to_latex())

    def save_figures(self, folder: FilePath, *, formats: Sequence[str] = ("png", "svg", "pdf")) -> None:
        """Write each figure into `folder`, in each of `formats`."""
        for chart in self.charts:
            for suffix in formats:
                chart.save(Path(folder, f"{chart.name}.{suffix}"))


class Printable(ABC):
    """A result that prints as the text of its command."""

    def __init_subclass__(cls) -> None:
        """Give a result the Attributes of the class that holds its figures, which ``help`` would not show."""
        own, base = (inspect.cleandoc(each.__doc__ or "") for each in cls.__mro__[:2])
        _, heading, attributes = base.partition("\n\nAttributes\n")
        if heading not in own:
            cls.__doc__ = own + heading + attributes

    @abstractmethod
    def screen(self) -> Screen:
        """The answer as its command shows it. ``print`` gives the short text.

        Returns
        -------
        Screen
            Its ``to_text(verbose=True)`` adds the details.
        """

    def __str__(self) -> str:
        return self.screen().to_text()


class Reportable(Printable):
    """A result that also has a page."""

    @abstractmethod
    def page(self) -> Page:
        """The answer, with its tables, figures and assumptions.

        Returns
        -------
        Page
        """

    def report(self, path: FilePath, *, inputs: Iterable[FilePath] = ()) -> Path:
        """Write one self-contained HTML page, but never over one of `inputs`.

        Parameters
        ----------
        path
            The file to write.
        inputs
            Files that must not be replaced.

        Returns
        -------
        Path
            The file that was written.
        """
        return self.page().save(path, inputs=inputs)


def _markdown_part(part: Part) -> str:
    if isinstance(part, Heading):
        return f"## {markdown(part.text)}"
    if isinstance(part, PolicyGrid):
        return part.table.to_markdown()
    if isinstance(part, Table):
        return part.to_markdown()
    if isinstance(part, Chart):
        caption = markdown(part.title).replace("[", r"\[").replace("]", r"\]")
        return f"![{caption}]({part.name}.png)\n\n{markdown(part.note)}"
    return markdown(part)


def provenance(seed: int | None = None, **facts: object) -> dict[str, object]:
    """The `Page.facts` with which a result can be repeated."""
    return ({} if seed is None else {"Seed": seed}) | facts | {"Versions": versions()}


def versions() -> str:
    """Python's version, and those of the installed packages that results depend on."""
    found = [f"Python {platform.python_version()}"]
    for name in _PACKAGES:
        found += [f"{name} {package.version}" for package in metadata.distributions(name=name)][:1]
    return ", ".join(found)
