"""Write docs/reference.md from the docstrings of the public names: ``python docs/reference.py``."""

import functools
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import expdesign

PAGE = Path(__file__).with_suffix(".md")
_HEAD = """# Reference

The public names of `expdesign`. `python docs/reference.py` writes this page from their docstrings, which
`help()` shows with the types. S counts the states, J the pairs, K the units and T the periods; see the
[glossary](glossary.md)."""
_TOPICS = {
    "studies": "whole jobs and their results",
    "reporting": "whole jobs and their results",
    "sources": "reading and writing",
    "model": "problems, models, data and policies",
    "design": "strategies and plans",
    "collection": "simulators and stores",
    "bounds": "worst-case bounds",
    "linear": "linear features",
    "support": "options and errors",
}
#: The sections of a docstring that list names, each with a description.
_LISTS = ("Parameters", "Attributes", "Returns", "Yields", "Raises")


def public() -> dict[str, Any]:
    """The public functions and then the classes, each in alphabetical order."""
    named = {name: getattr(expdesign, name) for name in expdesign.__all__}
    return dict(sorted(named.items(), key=lambda item: (inspect.isclass(item[1]), item[0])))


def own_bases(kind: type) -> list[type]:
    """A class and those of its bases that are this package's."""
    return [base for base in kind.__mro__ if base.__module__.startswith("expdesign")]


def members(kind: type) -> Iterator[tuple[str, Any, str]]:
    """The name, the function (None for a property) and the docstring of each public member, by name."""
    for name in sorted({name for base in own_bases(kind) for name in vars(base) if name[0] != "_"}):
        versions = [vars(base)[name] for base in own_bases(kind) if name in vars(base)]
        is_property = isinstance(versions[0], property | functools.cached_property)
        if is_property or inspect.isroutine(versions[0]):
            text = next((version.__doc__ for version in versions if version.__doc__), "")
            yield name, None if is_property else getattr(kind, name), inspect.cleandoc(text)


def sections(docstring: str) -> dict[str, str]:
    """The sections of a numpydoc docstring by title. The text before the first has the title ``""``."""
    parts = ["", *re.split(r"^([A-Z][\w ]+)\n-{3,}\n", docstring, flags=re.MULTILINE)]
    return {title: text.strip("\n") for title, text in zip(parts[::2], parts[1::2], strict=True)}


def class_docstring(kind: type) -> str:
    """A class's docstring, with the attributes of its nearest base where it lists none itself."""
    text = inspect.getdoc(kind) or ""
    if not {"Parameters", "Attributes"} & set(sections(text)):
        for base in own_bases(kind):
            if listed := sections(inspect.getdoc(base) or "").get("Attributes"):
                return f"{text}\n\nAttributes\n----------\n{listed}"
    return text


def entries(section: str) -> list[tuple[str, str]]:
    """The heads of a section such as Parameters, each with its indented description."""
    found = re.findall(r"^(\S.*)((?:\n(?: .*)?$)*)", section, flags=re.MULTILINE)
    return [(head, " ".join(text.split())) for head, text in found]


def parameters(function: Any) -> list[inspect.Parameter]:
    """The parameters that a caller gives. An exception with no constructor of its own has none."""
    try:
        return [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    except ValueError:
        return []


def _call(name: str, function: Any) -> str:
    """The signature without types. A default that is an object shows as ``...``: its text may vary."""
    plain = []
    for each in parameters(function):
        is_plain = each.default is each.empty or isinstance(each.default, str | int | float | tuple | None)
        plain.append(each.replace(annotation=each.empty, default=each.default if is_plain else ...))
    return f"`{name}{inspect.Signature(plain)}`".replace("=Ellipsis", "=...")


def _prose(text: str) -> str:
    """Markdown for reStructuredText's literals. Other characters that Markdown would read are escaped."""
    parts = re.split(r"(`[^`]*`)", text.replace("``", "`"))
    parts[::2] = [re.sub(r"<|(?<=[vqπ])\*|(?<=\])\(", r"\\\g<0>", part) for part in parts[::2]]
    return "".join(parts)


def _items(section: str) -> list[str]:
    """The entries of a section as Markdown, without those that only repeat their name."""
    told = [(head, about) for head, about in entries(section) if about != f"The {head}."]
    return [f"`{head}`" + (f": {_prose(about)}" if about else "") for head, about in told]


def _blocks(docstring: str) -> Iterator[str]:
    for title, text in sections(docstring).items():
        if title == "Examples":
            yield f"```text\n{text}\n```"
        elif title in _LISTS:
            if items := _items(text):
                yield f"*{title}:*" + (f" {items[0]}" if len(items) == 1 else "\n\n- " + "\n- ".join(items))
        else:
            yield (f"*{title}:* " if title else "") + _prose(text)


def _member(name: str, function: Any, docstring: str) -> Iterator[str]:
    """The lines of a list item for a property or a method. A result that has only a type follows the call."""
    parts = sections(docstring)
    head = _call(name, function) if function else f"`{name}`"
    if len(results := entries(parts.get("Returns", ""))) == 1 and not results[0][1]:
        head += f" → `{parts.pop('Returns')}`"
    yield f"- {head}: {_prose(' '.join(parts.pop('').split()))}"
    for title, text in parts.items():
        if title == "Examples":
            yield textwrap.indent(f"```text\n{text}\n```", "  ")
        else:
            label = "" if title == "Parameters" else f"*{title}:* "
            items = _items(text) if title in _LISTS else [_prose(" ".join(text.split()))]
            yield from (f"  - {label}{item}" for item in items)


def _class_blocks(kind: type) -> Iterator[str]:
    """A class and its members. Those that it has from a public base are left to that base's entry."""
    yield from _blocks(class_docstring(kind))
    bases = [base for base in own_bases(kind)[1:] if base in public().values()]
    inherited = {(name, text) for base in bases for name, _, text in members(base)}
    own = [(name, call, text) for name, call, text in members(kind) if (name, text) not in inherited]
    for title, is_method in (("Properties", False), ("Methods", True)):
        if lines := [line for each in own if bool(each[1]) == is_method for line in _member(*each)]:
            yield from (f"*{title}:*", "\n".join(lines))
    yield from (f"It also has the members of {_link(base.__name__)}." for base in bases)


def _link(name: str) -> str:
    return f"[{name}](#{name.lower()})"


def _index() -> str:
    """A table of the public names, by the package that defines them."""
    links: dict[str, list[str]] = {topic: [] for topic in _TOPICS.values()}
    for name, thing in public().items():
        links[_TOPICS[thing.__module__.split(".")[1]]].append(_link(name))
    rows = [f"| {topic} | {', '.join(names)} |" for topic, names in links.items() if names]
    return "\n".join(["| topic | names |", "|---|---|", *rows])


def render() -> str:
    """The text of the page. It depends on nothing but the docstrings and the signatures."""
    blocks = [_HEAD, _index()]
    for name, thing in public().items():
        blocks += [f"## {name}", _call(name, thing)]
        blocks += _class_blocks(thing) if inspect.isclass(thing) else _blocks(inspect.getdoc(thing) or "")
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
