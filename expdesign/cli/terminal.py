"""What reaches the screen, as plain text: an answer on standard output, and faults on standard error."""

import contextlib
import json
import os
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TextIO

from expdesign.support.display import WIDTH, harmless
from expdesign.support.errors import ExpdesignError

if TYPE_CHECKING:
    from expdesign.reporting.screen import Screen


@dataclass(frozen=True)
class Answer:
    """What a command found, as JSON values and as a screen of text. Only one of them is worked out.

    The `notes` are on the command itself, such as the files that it wrote and the command to run next.
    """

    facts: Callable[[], Mapping[str, Any]]
    screen: "Callable[[], Screen]"
    notes: Sequence[str] = ()

    def to_json(self) -> str:
        """One strict JSON object."""
        return json.dumps(self.facts(), allow_nan=False)

    def to_text(self, *, verbose: bool = False) -> str:
        """The screen with the notes."""
        return self.screen().to_text(
            verbose=verbose, notes=self.notes, hint="For the details, add --verbose."
        )


def command_line(words: Sequence[str]) -> str:
    """An ``expdesign`` command to paste into a shell, broken before options where it is long."""
    lines = ["  expdesign"]
    phrases: list[str] = []
    for word in words:
        if phrases and not word.startswith("--"):
            phrases[-1] += f" {shlex.quote(word)}"
        else:
            phrases.append(shlex.quote(word))
    for place, phrase in enumerate(phrases):
        if place and len(lines[-1]) + len(phrase) + 3 > WIDTH:
            lines.append("     ")
        lines[-1] += f" {phrase}"
    return " \\\n".join(lines)


@contextlib.contextmanager
def keeping_output(*, alone: bool, for_good: bool) -> Iterator[TextIO]:
    """The stream for the answer. If that is to stand `alone`, other output goes to standard error.

    A simulator may print from C, from a worker or at exit, so the command's own process moves the
    descriptor `for_good`.
    """
    output = sys.stdout
    if alone and for_good and output and sys.stderr:
        output = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)
    with contextlib.redirect_stdout(sys.stderr if alone else sys.stdout):
        yield output


def write_answer(text: str, output: TextIO) -> None:
    """Print `text`. A reader who has gone is no failure: the job was done."""
    try:
        _write(text, output)
    except BrokenPipeError:
        pass
    except OSError as error:
        raise ExpdesignError(f"the answer could not be printed: {error.strerror}") from error


def complain(cause: str, *notes: str) -> None:
    """Print a fault. Its lines are left whole, since they may hold a command to paste."""
    with contextlib.suppress(OSError):
        _write(harmless("\n".join([f"error: {cause}", *notes])), sys.stderr)


def _write(text: str, stream: TextIO | None) -> None:
    if stream is None:  # Closed by the shell.
        return
    encoding = stream.encoding or "utf-8"
    try:
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding) + "\n")
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # Or Python would try again at exit.
        raise
