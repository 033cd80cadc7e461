"""From the arguments to a command, and from its answer or its failure to output and an exit status."""

import atexit
import contextlib
import faulthandler
import gc
import os
import re
import signal
import sys
import warnings
from collections.abc import Callable, Sequence

from cyclopts import App, CycloptsError, Parameter, UnusedCliTokensError

from expdesign.cli.budget import budget
from expdesign.cli.certify import certify
from expdesign.cli.collect import collect, export
from expdesign.cli.compare import compare
from expdesign.cli.inspect import inspect
from expdesign.cli.options import CommonOptions
from expdesign.cli.plan import plan
from expdesign.cli.progress import showing_progress
from expdesign.cli.run import run
from expdesign.cli.terminal import Answer, complain, keeping_output, write_answer
from expdesign.cli.value import value
from expdesign.support.errors import ExpdesignError, InputError, describe_exception

DONE, FAILED, BAD_INPUT = 0, 1, 2

#: In the order of the help page.
COMMANDS: tuple[Callable[..., Answer], ...] = (
    inspect,
    plan,
    collect,
    run,
    certify,
    budget,
    value,
    compare,
    export,
)

_HELP = """Experimental design for MDPs: how much data, where to collect it, and how good the policy is.

Start with: expdesign run riverswim --budget 1e5
The options of a command: expdesign COMMAND --help"""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. Without `arguments`, this is the process's own command."""
    if arguments is None:
        _prepare_process()
    try:
        _execute(sys.argv[1:] if arguments is None else list(arguments), owns_process=arguments is None)
    except (Exception, KeyboardInterrupt, SystemExit) as error:
        if os.environ.get("EXPDESIGN_TRACEBACK"):
            raise
        complain(_cause(error), *getattr(error, "__notes__", ()))
        return BAD_INPUT if isinstance(error, InputError) else FAILED
    return DONE


def build_app() -> App:
    """The parser of all commands."""
    app = App(
        name="expdesign",
        help=_HELP,
        version=_version,
        help_format="plaintext",
        default_parameter=Parameter(negative="", show_default=False, json_dict=False, json_list=False),
    )
    for place, command in enumerate(COMMANDS):
        app.command(command, sort_key=place)
    return app


def _version() -> str:
    from importlib.metadata import version

    return f"expdesign {version('expdesign')}"


def _execute(arguments: list[str], *, owns_process: bool) -> None:
    try:
        command, given, _ = build_app().parse_args(arguments, exit_on_error=False, print_error=False)
    except CycloptsError as error:
        raise _usage_error(error) from None
    if command not in COMMANDS:  # Help, or the version.
        with contextlib.suppress(SystemExit):  # How rich answers a closed pipe.
            command(*given.args, **given.kwargs)
        return
    common = given.arguments.setdefault("common", CommonOptions())
    with keeping_output(alone=common.json, for_good=owns_process) as output:
        with showing_progress(command.__name__, quiet=common.quiet):
            answer = command(*given.args, **given.kwargs)
            text = answer.to_json() if common.json else answer.to_text(verbose=common.verbose)
        write_answer(text, output)


def _usage_error(error: CycloptsError) -> InputError:
    cause = re.sub(r"^Invalid value for (\S+): (?=\1 )", "", str(error))  # Our readers name the option.
    if isinstance(error, UnusedCliTokensError) and error.unused_tokens:
        cause = f"{error.unused_tokens[0]!r} was not expected. To give an option several values, repeat it."
    fault = InputError(cause)
    fault.add_note(f"See: {' '.join(['expdesign', *(error.command_chain or ()), '--help'])}")
    return fault


def _cause(error: BaseException) -> str:
    if isinstance(error, ExpdesignError):
        return str(error)
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    if isinstance(error, MemoryError):
        return "out of memory: try a smaller problem, or fewer --jobs"
    if isinstance(error, OSError):
        return str(error)
    return f"unexpected {describe_exception(error)}\nSet EXPDESIGN_TRACEBACK=1 to see where."


def _prepare_process() -> None:
    # Searching the libraries' objects for cycles, as they load and at exit, is a quarter of a short job.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # A batch system's SIGTERM ends a job as Ctrl-C does, with the way to its samples.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A crash in a simulator's compiled code then shows the line that called it.
    with contextlib.suppress(OSError, RuntimeError, ValueError):  # There is no standard error.
        faulthandler.enable(all_threads=False)
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
