"""The two forecasts for both allocations, from a model or from a pilot, and why one may be missing."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from expdesign.bounds import withheld
from expdesign.design.budgets import BudgetAnswer
from expdesign.model import MDP, Counts
from expdesign.reporting import budget_notes as notes
from expdesign.studies.budget import pilots
from expdesign.studies.budget.certifiable import certifiable, certifiable_range
from expdesign.studies.budget.curves import Band
from expdesign.studies.budget.predicted import predict_designed, predict_uniform
from expdesign.studies.budget.search import AssumedModel, Search, TooLargeError

ByStrategy: TypeAlias = dict[str, BudgetAnswer]

#: A pilot is too thin where the range of the predicted budget spans more than this factor.
_WIDEST = 300.0


class Forecasts(NamedTuple):
    """Two of the answers; how many posterior samples they rest on; and why a pilot is too thin, if it is."""

    predicted: ByStrategy
    certifiable: ByStrategy
    models: int = 0
    thin: str = ""


def missing(note: str) -> ByStrategy:
    """No answer for either allocation."""
    return dict.fromkeys(("uniform", "designed"), BudgetAnswer(note=note))


def from_model(search: Search, model: MDP) -> Forecasts:
    """Simulate on the model itself."""
    assumed = AssumedModel(model, search.data, draws=search.draws)
    uniform = _answer(search, lambda: predict_uniform(search, assumed))
    reach = uniform.total.value if uniform.total.value < math.inf else search.top
    predicted = {
        "uniform": uniform,
        "designed": _answer(search, lambda: predict_designed(search, assumed, reach)),
    }
    return Forecasts(
        predicted,
        _certifiable(search, lambda name: certifiable(search, AssumedModel(model, search.data), name), model),
    )


def from_pilot(search: Search) -> Forecasts:
    """Simulate on posterior samples, unless the pilot is too thin for that."""
    if thin := pilots.thinness(search.data):
        return _too_thin(thin)
    try:
        models = pilots.posterior_models(search)
    except TooLargeError as error:
        return Forecasts(missing(notes.too_large(error.effort)), missing(notes.too_large(error.effort)))
    predicted = predicted_from(search, models)
    total = predicted["uniform"].total
    is_capped = total.value == math.inf and search.data.problem.caps.min() < math.inf
    if search.epsilon and not is_capped and total.high > _WIDEST * max(total.low, search.data.cost):
        return _too_thin(f"models that fit the data disagree by more than a factor of {_WIDEST:g}")
    return Forecasts(predicted, _certifiable_from(search, models), len(models))


def predicted_from(search: Search, models: Sequence[MDP]) -> ByStrategy:
    """The predicted answers over posterior samples, with a range that allows for an unseen extreme."""
    gain = None if search.draws == "independent" else pilots.Gain.of(search)
    plain = gain.as_independent(search) if gain else search
    assumed_models = [
        AssumedModel(MDP(plain.data.problem, model.outcomes), plain.data, is_posterior_sample=True)
        for model in models
    ]
    runs, extremes = pilots.UniformRuns(plain, assumed_models), pilots.unseen_extremes(search)

    def finished(band: Band, count: int) -> tuple[Band, int]:
        return pilots.allowing_for(gain.as_coupled(band) if gain else band, extremes, search.target), count

    return {
        "uniform": _answer(search, lambda: finished(runs.band(), runs.runs)),
        "designed": _answer(search, lambda: finished(*pilots.predict_designed(plain, assumed_models, runs))),
    }


def _certifiable_from(search: Search, models: Sequence[MDP]) -> ByStrategy:
    """A guarantee cannot use a stratified pilot, so then the forecast is for a run from nothing."""
    data = search.data
    if is_fresh := data.draws == "stratified":
        search = dataclasses.replace(search, data=Counts.empty(data.problem))
    assumed_models = [AssumedModel(model, search.data, is_posterior_sample=True) for model in models]
    found = _certifiable(search, lambda name: (certifiable_range(search, assumed_models, name), 0), None)
    return {
        name: dataclasses.replace(one, note=one.note or notes.FRESH_RUN * is_fresh)
        for name, one in found.items()
    }


def _too_thin(why: str) -> Forecasts:
    return Forecasts(missing(notes.TOO_THIN), missing(notes.TOO_THIN), thin=why)


def _answer(search: Search, find: Callable[[], tuple[Band, int]], never: str = "") -> BudgetAnswer:
    try:
        band, runs = find()
    except TooLargeError as error:
        return BudgetAnswer(note=notes.too_large(error.effort))
    answer = band.answer(search.data, search.epsilon, search.budget, runs)
    if answer.budget.value < math.inf:
        return answer
    return dataclasses.replace(answer, note=never or notes.out_of_reach(search.data.problem))


def _certifiable(search: Search, find: Callable[[str], tuple[Band, int]], model: MDP | None) -> ByStrategy:
    if not search.certifiable:
        return missing(notes.NOT_ASKED)
    if reasons := withheld(search.data):
        return missing(" ".join(reasons))
    never = _tie(model) if model is not None and search.epsilon == 0 else ""
    uniform = _answer(search, lambda: find("uniform"), never)
    if uniform.budget.low == math.inf:
        return {"uniform": uniform, "designed": uniform}
    return {"uniform": uniform, "designed": _answer(search, lambda: find("certificate"), never)}


def _tie(model: MDP) -> str:
    """Names the most visited state in which two actions are both optimal."""
    problem, solution = model.problem, model.solve()
    gaps = solution.values[..., problem.pair_state] - model.action_values(solution.values)
    is_tied = (gaps <= 1e-10 * np.abs(solution.values).max()) & (solution.policy.probabilities == 0)
    if not is_tied.any():
        return ""
    occupancy = problem.state_sum(model.occupancy(solution.policy))[..., problem.pair_state]
    rival = problem.describe(int(np.argmax(np.where(is_tied, occupancy, -1.0))) % problem.n_pairs)
    return notes.tie(rival)
