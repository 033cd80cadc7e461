"""``expdesign inspect``."""

from typing import Annotated

import expdesign as xd
from expdesign.cli.options import CommonOptions, ProblemOptions, Source, is_study, option
from expdesign.cli.outputs import Outputs
from expdesign.cli.terminal import Answer


def inspect(
    source: Source,
    /,
    *,
    output: Annotated[str | None, option("FILE", "Write a row for each pair.")] = None,
    problem: ProblemOptions = ProblemOptions(),
    common: CommonOptions = CommonOptions(),
) -> Answer:
    """Show a model's size and optimal value, or what a log covers and what its checks find."""
    from expdesign.reporting.inspections import study_screen

    outputs = Outputs(problem.files(source), output=output)
    if is_study(source) and output is None and len(models := xd.read_study(source).problems()) > 1:
        facts = [xd.inspect(model, problem.declared, data=problem.data or ()).to_dict() for model in models]
        return Answer(lambda: {"kind": "study", "problems": facts}, lambda: study_screen(facts))
    found = xd.inspect(problem.resolve(source), problem.declared, data=problem.data or ())
    outputs.table("a row for each pair", found.to_frame)
    return Answer(found.to_dict, found.screen, [outputs.written])
