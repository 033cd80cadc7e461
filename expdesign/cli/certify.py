"""``expdesign certify``."""

import dataclasses
import math
from typing import Annotated

from cyclopts import Parameter

import expdesign as xd
from expdesign.cli.options import CommonOptions, Figures, ProblemOptions, Report, option, parameter
from expdesign.cli.outputs import Outputs
from expdesign.cli.strategies import Baseline, EstimatorOption, RequireGuarantee, read_baseline
from expdesign.cli.terminal import Answer
from expdesign.support.errors import InputError
from expdesign.support.job_options import EPSILON

ByState = Annotated[str | None, option("FILE", "Write each state's regret bound and value interval.")]


def certify(
    log: Annotated[str, Parameter(help="A log or a store; or any other SOURCE, with --data.")],
    /,
    *more: Annotated[str, Parameter(help="Further logs, as for --data.")],
    epsilon: Annotated[float | None, parameter(EPSILON, "The regret to certify; 0 is optimality.")] = None,
    policy: Annotated[str | None, option("FILE", "Evaluate this policy, not the data's best.")] = None,
    baseline: Baseline = None,
    require_guarantee: RequireGuarantee = False,
    estimator: EstimatorOption = "pessimistic",
    prespecified: Annotated[
        bool, Parameter(help="The policies in files were fixed without a look at these data.")
    ] = False,
    output: Annotated[str | None, option("policy.csv", "Write the recommended policy.")] = None,
    by_state: ByState = None,
    report: Report = None,
    figures: Figures = None,
    problem: ProblemOptions = ProblemOptions(),
    common: CommonOptions = CommonOptions(),
) -> Answer:
    """Give the best policy in a log, and guarantee how good it is."""
    problem = problem.with_data(more)
    inputs = [*problem.files(log), policy, baseline]
    outputs = Outputs(inputs, output=output, by_state=by_state, report=report, figures=figures)
    loaded, counts = problem.load(log, nominal=True)
    if not counts.samples:
        raise InputError(f"{log} holds no samples: give a log, or add one with --data. To draw some, use run")
    certificate = xd.certify(
        counts,
        epsilon=epsilon,
        delta=common.risk,
        policy=None if policy is None else xd.read_policy(policy, counts.problem),
        baseline=read_baseline(baseline, counts.problem),
        estimator=estimator,
        require_guarantee=require_guarantee,
        prespecified=prespecified,
        rng=common.seed,
    )
    write_certificate(certificate, outputs)
    outputs.report(certificate)
    is_guess = counts.problem.parameters and problem.truth is None  # The priors' means are not the truth.
    regret = loaded.regret(certificate.policy) if isinstance(loaded, xd.MDP) and not is_guess else None
    truth = {} if regret is None else {"true_regret": regret if math.isfinite(regret) else None}
    answers = dataclasses.replace(certificate.answers, true_regret=regret)
    return Answer(lambda: certificate.to_dict() | truth, answers.screen, [outputs.written])


def write_certificate(certificate: "xd.Certificate", outputs: Outputs) -> None:
    """Write the recommended policy and the bounds by state, where asked for."""
    is_new = certificate.recommended is certificate.policy
    what = "the policy" if is_new else "the baseline, as the policy to keep,"
    outputs.table(what, certificate.recommended.to_frame)
    outputs.table("the bounds by state", certificate.to_frame, "by_state")
