"""The options of the jobs, such as `run` and `compare`, as Python and the command line both take them."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal, TypeAlias, TypedDict, get_args

from expdesign.support.errors import InputError, fraction, number, whole
from expdesign.support.flags import COMMAS, Flag, amount, check_fields, choice, count, short_signature
from expdesign.support.limits import MAX_BUDGETS, MAX_ROUNDS, MAX_SAMPLES, refuse_above
from expdesign.support.options import listed

Draws: TypeAlias = Literal["stratified", "common", "independent"]
Estimator: TypeAlias = Literal["pessimistic", "plug-in", "lecture"]
FlowObjective: TypeAlias = Literal["variance-weighted", "maximin", "certificate"]

#: A reference sample is drawn in this many independent parts, whose spread gives its error.
REFERENCE_PARTS = 8

BUDGET = Flag("N", "Samples to draw; money where there are costs.", amount, noun="the budget")
EPSILON = Flag("E", "Stop once this regret is guaranteed.", amount, noun="epsilon")
DELTA = Flag("D", "The chance that a guarantee fails (0.05).", fraction, noun="delta")
ROUNDS = Flag(
    "K",
    "Spend the budget in this many batches.",
    partial(whole, low=1, high=MAX_ROUNDS),
    noun="the number of rounds",
)
DRAWS = choice(
    get_args(Draws),
    "How the calls share random numbers. Stratified saves most, and gives no guarantee.",
    noun="draws",
)
ESTIMATOR = choice(
    get_args(Estimator),
    "How the policy is chosen. pessimistic distrusts rarely tried actions where counts are uneven.",
    noun="the estimator",
)
REQUIRE_GUARANTEE = Flag("", "Keep the baseline unless the improvement is guaranteed, not just likely.")
STORE = Flag("run.db", "Keep each sample as it arrives. The same command then resumes.")
SCHEDULER = Flag("ADDRESS", "Call the simulator on a Dask cluster.")
REPLICATES = Flag("R", "Runs of each strategy at each budget.", count, noun="the number of replicates")

# Of `plan_budget`.
PILOT = Flag("N", "Draw an even pilot of this size first.", amount, noun="the pilot")
PAIRS = Flag(
    "J", "Without a source: the state-action pairs.", partial(whole, low=1), noun="the number of pairs"
)
RUNS_EFFORT = Flag(
    "X", "Simulate this many times as many runs (1).", partial(number, low=0.01, high=1e4), noun="the effort"
)

# Of `value_of_information`.
POPULATION = Flag(
    "N",
    "How often the decision will be made. Asks for the net benefit.",
    partial(number, low=0, high=1e15),
    noun="the population",
)
SETUP_COST = Flag("X", "The cost of collecting anything at all.", amount, noun="the set-up cost")
DRAWS_EFFORT = Flag(
    "X", "Simulate this many times as many draws (1).", partial(number, low=0.01, high=64), noun="the effort"
)

STRATEGY_NAMES = "Such as uniform, maximin or behavior (a wrong name lists all), or your own file.py:function"
BEHAVIOR = Flag(
    "POLICY",
    "What behavior follows, and the baseline of a return floor: random (the default), FILE, logged or "
    "egreedy:E.",
)


class StrategyChoices(TypedDict, total=False):
    """The options that choose a strategy where none is named, and fill its fields. See `get_strategy`."""

    trajectories: Annotated[
        bool, Flag("", "States cannot be set: design a behaviour policy (designed-behavior).")
    ]
    behavior: Annotated[Any, BEHAVIOR]
    #: On the command line, this is the source's option.
    episode_length: int | None
    return_floor: Annotated[
        float | None,
        Flag(
            "SHARE",
            "Keep this share of the baseline's estimated return while logging.",
            partial(number, low=0, high=1),
            noun="the return floor",
        ),
    ]
    flow_objective: Annotated[
        Any,
        choice(get_args(FlowObjective), "What designed-behavior works toward.", noun="the flow objective"),
    ]
    policies: Annotated[
        Sequence[Any],
        Flag(
            "FILE",
            "Design for measuring this policy's value. Repeat it for several.",
            words=list[str],
            name="--policy",
        ),
    ]
    baseline: Annotated[
        Any, Flag("FILE|logged|random", "The policy to improve on: is the new one better, and by how much?")
    ]


def _budgets(values: Any, name: str) -> tuple[float, ...]:
    """The budgets in rising order, and each once."""
    found = sorted({number(value, name, 0, MAX_SAMPLES) for value in listed(values)})
    if not found or found[0] == 0:
        raise InputError("give at least one budget, and each above 0")
    refuse_above(len(found), MAX_BUDGETS, "budgets")
    return tuple(found)


def _kinds_of_draws(values: Any, name: str) -> tuple[Draws, ...]:
    if not (kinds := listed(values)):
        raise InputError("give at least one kind of draws")
    return tuple(DRAWS.checked(kind) for kind in kinds)


def _strategies(values: Any, name: str) -> Any:
    if not (found := values if isinstance(values, Mapping) else listed(values)):
        raise InputError("give at least one strategy")
    return found


_BUDGETS = partial(Flag, "N,M", check=_budgets, words=COMMAS, noun="a budget")


@short_signature
@dataclass(frozen=True, eq=False, kw_only=True)
class CompareOptions:
    """The keywords of `compare` that all problems share. Each is a key of a study file too.

    Attributes
    ----------
    strategies
        Names, `Strategy` objects, functions or ``"file.py:function"``; a mapping labels them.
        ``"behavior=egreedy:0.1"`` follows a policy of its own, and ``{"strategy": "uniform", "draws":
        "common"}`` has its own `draws`, `estimator` or `rounds`. A model with parameters also has
        ``"pair-by-pair"``.
    budgets, per_pair
        What a run may spend, in total or as so many samples of each pair.
    draws
        One or several of ``"stratified"``, ``"common"`` and ``"independent"``. Each strategy is run under
        each, but one that follows trajectories only independently. By default, as in `run`.
    estimator, rounds, behavior, episode_length
        As for `run`.
    baseline
        The strategy over which savings are measured. By default uniform sampling, whatever its label, or else
        the first strategy; with the least coupled of its draws.
    savings_by
        Whose budgets the savings are read at: those of the ``"baseline"``, or of each ``"strategy"``.
    savings_at, saving_of
        Those of the budgets at which savings are reported, and the column of the runs that they are read on.
    epsilon, delta
        The regret that is good enough, by default 1% of that of acting at random; and the chance with which
        a bound may fail.
    until_certified
        Compare at fixed confidence: each run goes on until its regret is certified to be at most `epsilon`.
        A budget is then a cap, which a simulator needs.
    certificate
        Also measure the certified bound on the regret at each budget.
    logged
        Each replicate starts from a fresh log of this many steps of `behavior`; a pair, with `per_pair`.
    reference
        The samples a pair that judge a simulator without a truth. No strategy is charged for them. By default
        16 times the largest budget, and at least 1,024.
    """

    strategies: Annotated[Any, Flag("A,B", f"{STRATEGY_NAMES}.", _strategies, COMMAS)] = None
    budgets: Annotated[Sequence[float] | None, _BUDGETS("What a run may spend.")] = None
    per_pair: Annotated[
        Sequence[float] | None, _BUDGETS("Budgets in samples a pair (10 to 1,000; on a simulator, 4 to 64).")
    ] = None
    draws: Annotated[
        str | Sequence[str] | None,
        Flag(
            "KIND,KIND", "Any of stratified, common and independent, side by side.", _kinds_of_draws, COMMAS
        ),
    ] = None
    estimator: Annotated[Estimator, ESTIMATOR] = "pessimistic"
    rounds: Annotated[int | None, ROUNDS] = None
    behavior: Annotated[Any, BEHAVIOR] = None
    #: On the command line, this is the source's option.
    episode_length: int | None = None
    baseline: Annotated[str | None, Flag("STRATEGY", "Measure savings over this one (uniform).")] = None
    savings_by: Annotated[
        Literal["baseline", "strategy"],
        choice(("baseline", "strategy"), "Whose budgets the savings are read at (the baseline's)."),
    ] = "baseline"
    savings_at: Sequence[float] | None = None
    saving_of: str = "regret"
    epsilon: Annotated[
        float | None,
        dataclasses.replace(EPSILON, help="The regret that is good enough (1% of a random policy's)."),
    ] = None
    #: On the command line, this is an option of every command.
    delta: float = 0.05
    until_certified: Annotated[
        bool, Flag("", "Count the samples until --epsilon is certified. A budget is then a cap.")
    ] = False
    certificate: Annotated[bool, Flag("", "Also measure each run's guarantee.")] = False
    logged: Annotated[
        float | None,
        Flag("N", "Start each run from N steps of --behavior.", amount, noun="the size of the log"),
    ] = None
    reference: Annotated[
        int | None,
        Flag(
            "N",
            "Without --truth, judge a simulator by N free samples a pair.",
            partial(whole, low=REFERENCE_PARTS),
            noun="the reference's samples a pair",
        ),
    ] = None

    def __post_init__(self) -> None:
        if self.budgets is not None and self.per_pair is not None:
            raise InputError("give the budgets in total or a pair, not both")
        check_fields(self, CompareOptions)
        object.__setattr__(self, "delta", DELTA.required(self.delta))
