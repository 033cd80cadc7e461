"""``expdesign run``."""

import contextlib
import dataclasses
from typing import Annotated

import expdesign as xd
from expdesign.cli.certify import ByState, write_certificate
from expdesign.cli.collect import on_simulating, require_drawable
from expdesign.cli.features import RolloutOptions, refuse_unused
from expdesign.cli.options import (
    CommonOptions,
    Figures,
    ProblemOptions,
    Report,
    SamplingOptions,
    Source,
    check_budget,
    option,
    parameter,
)
from expdesign.cli.outputs import Outputs
from expdesign.cli.strategies import EstimatorOption, RequireGuarantee, StrategyOptions
from expdesign.cli.terminal import Answer
from expdesign.support.errors import InputError
from expdesign.support.job_options import BUDGET, EPSILON, ROUNDS


def run(
    source: Source,
    /,
    *,
    budget: Annotated[float | None, parameter(BUDGET)] = None,
    epsilon: Annotated[float | None, parameter(EPSILON)] = None,
    rounds: Annotated[int | None, parameter(ROUNDS)] = None,
    design: StrategyOptions = StrategyOptions(),
    require_guarantee: RequireGuarantee = False,
    estimator: EstimatorOption = "pessimistic",
    output: Annotated[str | None, option("policy.csv", "Write the recommended policy.")] = None,
    samples: Annotated[str | None, option("samples.csv", "Write all samples, those of --data too.")] = None,
    by_state: ByState = None,
    report: Report = None,
    figures: Figures = None,
    sampling: SamplingOptions = SamplingOptions(),
    linear: RolloutOptions = RolloutOptions(),
    problem: ProblemOptions = ProblemOptions(),
    common: CommonOptions = CommonOptions(),
) -> Answer:
    """Design and collect by rounds, then give the policy and its guarantee."""
    from expdesign.reporting.features import FitReport

    inputs = [*problem.files(source), *design.files(), *linear.files()]
    files = {"output": output, "samples": samples, "by_state": by_state, "store": sampling.store}
    outputs = Outputs(inputs, **files, report=report, figures=figures)
    result: xd.RunResult | FitReport
    if linear.given:
        unused = {"--epsilon": epsilon, "--rounds": rounds, "--by-state": by_state, "--figures": figures}
        unused |= {"--require-guarantee": require_guarantee, "--estimator": estimator != "pessimistic"}
        refuse_unused([design], unused, but=["--strategy", "--behavior"])
        if budget is None:
            raise InputError("run with --features needs --budget, in calls of the simulator")
        task = linear.task(source, linear.only, problem)
        fit = xd.fit_policy(
            task,
            budget,
            strategy=design.strategy,
            keep=lambda fit: outputs.returns(fit.returns, paid=task.model is None),
            **sampling.keywords(common),
            **linear.keywords(task, design.choices["behavior"]),
        )
        result, note = FitReport(task, fit, linear.evaluate is not None, common.risk), ""
    else:
        if budget is None and epsilon is None:
            raise InputError("give --budget, --epsilon or both: nothing else ends the run")
        drawable, in_hand, model = _load(source, problem, design)
        check_budget(budget, drawable.problem, "--budget")
        result = xd.run(
            drawable,
            budget,
            epsilon=epsilon,
            data=in_hand,
            rounds=rounds,
            estimator=estimator,
            require_guarantee=require_guarantee,
            delta=common.risk,
            episode_length=problem.episode_length,
            keep=lambda held: outputs.samples(held, paid=model is None, new=held.samples > in_hand.samples),
            **sampling.keywords(common),
            **design.keywords(drawable.problem),
        )
        result, note = dataclasses.replace(result, model=model), on_simulating(drawable, problem)
    with outputs:
        facts = result.to_dict()
        if isinstance(result, FitReport):
            outputs.table(result.subject, result.to_frame)
        else:
            write_certificate(result.certificate, outputs)
            facts["samples_file"] = outputs.samples_file
        outputs.report(result)
    return Answer(lambda: facts, result.screen, [note, outputs.written])


def _load(
    source: str, problem: ProblemOptions, design: StrategyOptions
) -> "tuple[xd.MDP | xd.Simulator, xd.Counts, xd.MDP | None]":
    """What to draw from, the samples in hand, and the true model where there is one.

    A designed behaviour policy runs in an environment by reset and step alone. Its table gives true regrets.
    """
    is_live = source.startswith("gym:") and (problem.live or design.plans_trajectories)
    loaded, in_hand = (dataclasses.replace(problem, live=True) if is_live else problem).load(source)
    known = drawable = require_drawable(loaded, source)
    if is_live:
        with contextlib.suppress(InputError):  # It has no table.
            known = require_drawable(xd.load(source, problem.declared, live=False, rewards=None), source)
    return drawable, in_hand, known if isinstance(known, xd.MDP) else None
