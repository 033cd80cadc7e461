"""The examples as studies need them: a fast form of the clinic, and the pumps' logs and trials."""

from collections.abc import Sequence
from functools import cache

import numba
import numpy as np

import expdesign as xd
from examples.pumps import world
from expdesign.model import MDP, Counts, Policy, Problem
from expdesign.studies.truth import matched
from experiments import simulators
from experiments.suite import EXAMPLES

_DEMAND = (26, 20, 18, 19, 23)
#: The edges of the pumps' bands of vibration.
EDGES = np.array([2, 2.8, 3.6, 4.5, 5.5, 7.1, 9])


@numba.njit(cache=True)
def _day(backlog: int, doctors: int, gaps: np.ndarray, services: np.ndarray) -> tuple[int, float]:
    free, came, wait, overtime, left = np.zeros(doctors), 0.0, 0.0, 0.0, 0
    for patient in range(backlog + len(gaps)):
        came += gaps[patient - backlog] if patient >= backlog else 0.0
        if came >= 8:
            break
        doctor = np.argmin(free)
        start = max(free[doctor], came)
        wait += min(start, 8.0) - came
        if start >= 8:
            left += 1
        else:
            free[doctor] = start + services[patient]
            overtime += max(free[doctor] - 8, 0.0)
    kept = min(left, 14)
    return kept, 900.0 * doctors + 18 * wait + 170 * overtime + 90 * kept + 450 * (left - kept)


def clinic_step(state: tuple[int, int], doctors: int, rng: np.random.Generator) -> tuple:
    """The day of examples/clinic/clinic.py, from the same draws, without SimPy and ten times faster."""
    backlog, weekday = state
    gaps, services = rng.exponential(8 / _DEMAND[weekday], 64), rng.lognormal(-0.1, 0.6, 64 + 14)
    backlog, cost = _day(backlog, doctors, gaps, services)
    return (backlog, (weekday + 1) % 5), cost, False


@cache
def clinic() -> tuple[xd.Simulator, MDP, Policy]:
    """The clinic's simulator with no declared range, its true model, and the current rota."""
    pairs = [
        ((backlog, day), doctors) for backlog in range(15) for day in range(5) for doctors in (2, 3, 4, 5)
    ]
    problem = Problem.from_pairs(pairs, discount=0.98, start=(0, 0), minimize=True, name="clinic")
    truth = matched(simulators.truth("clinic"), problem)
    current = xd.read_policy(EXAMPLES / "clinic" / "current.csv", problem)
    return xd.FunctionSimulator(problem, clinic_step), truth, current


@cache
def pumps() -> Problem:
    """Bands of vibration by actions, at the prices of a trial, from a new pump."""
    pairs = [(band, action) for band in range(len(EDGES) + 1) for action in world.ACTIONS]
    costs = np.tile([300.0, 1000.0, 4500.0], len(EDGES) + 1)
    return Problem.from_pairs(pairs, discount=0.99, start=0, minimize=True, costs=costs, name="pumps")


def pump_log(rng: np.random.Generator) -> tuple[Counts, np.ndarray]:
    """A log like the workbook's, without the steps across a missed visit; and its readings."""
    log = world.history(rng).sort_values(["Machine ID", "Inspection date"])
    following = log.groupby("Machine ID").shift(-1)
    days = (following["Inspection date"] - log["Inspection date"]).dt.days
    before, after = log["Vibration (mm/s)"], following["Vibration (mm/s)"]
    kept = (days < 10) & before.notna() & after.notna()
    pairs = 3 * np.digitize(before[kept], EDGES) + pumps().find_actions(log["Action"][kept])
    counts = Counts.from_rows(pumps(), pairs, np.digitize(after[kept], EDGES), log["Cost (EUR)"][kept])
    return counts, before[kept].to_numpy()


def pump_trials(samples: np.ndarray, readings: np.ndarray, rng: np.random.Generator) -> Counts:
    """So many `samples` of each pair, on pumps whose vibration is one of the `readings` in that band."""
    pairs, readings = np.repeat(np.arange(len(samples)), samples.astype(int)), np.sort(readings)
    limits = np.searchsorted(readings, [-np.inf, *EDGES, np.inf])
    vibration = readings[rng.integers(limits[pairs // 3], limits[pairs // 3 + 1])]
    after, cost, _ = world.week(vibration, np.array(world.ACTIONS)[pairs % 3], rng)
    return Counts.from_rows(pumps(), pairs, np.digitize(after, EDGES), cost)


def pump_cost(policy: Policy | None, edges: Sequence[float] = tuple(EDGES)) -> float:
    """The true cost of a deterministic `policy` on the bands between `edges`, or of the habit."""
    if policy is None:
        return _true_cost(None, ())
    return _true_cost(tuple(policy.to_frame()["action"]), tuple(edges))


@cache
def _true_cost(actions: tuple[str, ...] | None, edges: tuple[float, ...]) -> float:
    def by_band(vibration: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.array(actions)[np.digitize(vibration, edges)]

    return world.true_cost(world.habit if actions is None else by_band, np.random.default_rng(0), n=2000)[0]
