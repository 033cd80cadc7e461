"""``expdesign value``."""

from typing import Annotated

from cyclopts import Parameter

import expdesign as xd
from expdesign.cli.options import CommonOptions, Figures, ProblemOptions, Report, option, parameter
from expdesign.cli.outputs import Outputs
from expdesign.cli.terminal import Answer
from expdesign.support.errors import InputError
from expdesign.support.job_options import BUDGET, DRAWS_EFFORT, POPULATION, SETUP_COST


def value(
    source: Annotated[str, Parameter(help="A model with --parameters; or a log or a store.")],
    /,
    *,
    budget: Annotated[
        float | None, parameter(BUDGET, "The most to spend: money where there are costs, else samples.")
    ] = None,
    plan: Annotated[str | None, option("FILE", "Judge this study: parameter, samples.")] = None,
    population: Annotated[float | None, parameter(POPULATION)] = None,
    setup_cost: Annotated[float, parameter(SETUP_COST)] = 0.0,
    effort: Annotated[float, parameter(DRAWS_EFFORT)] = 1.0,
    output: Annotated[str | None, option("plan.csv", "Write the study's plan.")] = None,
    report: Report = None,
    figures: Figures = None,
    problem: ProblemOptions = ProblemOptions(),
    common: CommonOptions = CommonOptions(),
) -> Answer:
    """Say what more data are worth, and which study, if any, is worth its cost."""
    outputs = Outputs([*problem.files(source), plan], output=output, report=report, figures=figures)
    if output is not None and budget is None and population is None and plan is None:
        raise InputError("--output writes a study's plan: ask for one with --budget or --population")
    found = xd.value_of_information(
        problem.resolve(source),
        budget=budget,
        plan=plan,
        population=population,
        setup_cost=setup_cost,
        data=problem.data,
        effort=effort,
        rng=common.seed or 0,
        options=problem.declared,
    )
    outputs.write("the plan", lambda path: xd.write_plan(found.allocation, path))
    outputs.report(found)
    return Answer(found.to_dict, found.screen, [outputs.written])
