"""A first look at a source: the sizes and optimal value of a model, or what a log covers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from expdesign.model import MDP, UNKNOWN_ACTION, Counts, Label, Problem
from expdesign.reporting import inspections
from expdesign.reporting.pages import Printable
from expdesign.reporting.screen import Screen
from expdesign.sources.loading import Loaded, load_with_data
from expdesign.sources.logs.steps import LogSource
from expdesign.sources.rewards import MissingRewardsError
from expdesign.support.arrays import Bools, Floats
from expdesign.support.display import Tabular
from expdesign.support.options import SourceOptions, combine

#: A pair with some samples, but fewer than this, is thin.
THIN = 10


@dataclass(frozen=True, eq=False, repr=False)
class Inspection(Tabular, Printable):
    """A source, and the samples in hand for it. `has_rewards` is false for a log that gave none.

    Attributes
    ----------
    source
        What `load` made of the source.
    counts
        The samples in hand.
    has_rewards
        Whether the rewards are known.
    """

    source: Loaded
    counts: Counts
    has_rewards: bool = True

    @property
    def problem(self) -> Problem:
        """The problem, with the assumptions made in reading the source and the data."""
        return self.counts.problem

    @property
    def kind(self) -> str:
        """``"model"``, ``"log"`` or ``"simulator"``."""
        if isinstance(self.source, MDP):
            return "model"
        return "log" if isinstance(self.source, Counts) else "simulator"

    @property
    def optimal_value(self) -> float | None:
        """v* at the start, or its mean where there is no start. None without a model and a discount."""
        is_solvable = self.problem.discount is not None
        return self.source.solve().value if isinstance(self.source, MDP) and is_solvable else None

    @property
    def next_only(self) -> list[Label]:
        """The labels that the data show as next states, never act from, and do not know to be ends."""
        problem = self.problem
        reached = np.bincount(self.counts.outcomes.next_state, minlength=problem.n_states + 1)[:-1] > 0
        return [
            problem.states[k]
            for k in np.flatnonzero(reached & (problem.state_sum(self._taken) == 0)).tolist()
        ]

    @property
    def _taken(self) -> Floats:
        """How often each pair was taken, in all periods."""
        return np.atleast_2d(self.counts.n_taken).sum(axis=0)

    @property
    def _listed(self) -> Bools:
        return self.problem.pair_action != UNKNOWN_ACTION

    def to_dict(self) -> dict[str, Any]:
        """The findings as plain values, fit for JSON.

        ``states`` and ``pairs`` count what is known to be feasible: in a log, what was logged or declared.
        ``pairs_allowed`` adds the pairs that a certificate assumes to be possible as well. ``checks``
        are those of each log against itself, and ``violations`` the findings that withhold guarantees.

        Returns
        -------
        dict[str, object]
        """
        problem = self.problem
        feasible = self._taken > 0 if problem.actions_assumed else self._listed
        facts = {
            "name": problem.name,
            "kind": self.kind,
            "states": len(np.unique(problem.pair_state[feasible])),
            "actions": len(problem.actions),
            "pairs": int(feasible.sum()),
            "units": problem.n_units,
            "pools": sorted(set(filter(None, problem.link.pools))),
            "discount": problem.discount,
            "periods": problem.periods,
            "minimize": problem.minimize,
            "reward_range": problem.reward_range and list(problem.reward_range),
            "return_range": problem.return_range and list(problem.return_range),
            "episode_length": problem.episode_length,
            "terminals": [str(label) for label in problem.terminals],
        }
        if isinstance(self.source, MDP):
            facts |= {"outcomes": len(self.source.plain.outcomes.weight), "optimal_value": self.optimal_value}
        if problem.parameters:
            beliefs = problem.parameters.summary(self.counts.outcomes).astype(object)
            facts |= {
                "samples": self.counts.samples,
                "parameters": beliefs.where(beliefs.notna(), None).to_dict("records"),
            }
        elif self.kind == "log" or self.counts.samples:
            facts |= self._coverage()
        missing = (
            [] if self.has_rewards else ["The log gives no rewards, which other jobs need (--rewards FILE)."]
        )
        return facts | {
            "checks": [check._asdict() for check in self.counts.checks],
            "violations": list(self.counts.violations),
            "assumptions": [*problem.assumptions, *missing],
        }

    def _coverage(self) -> dict[str, Any]:
        counts, rewards = self.counts, self.counts.outcomes.reward
        logged: dict[str, dict[str, float]] = {}
        problem, taken = self.problem, self._taken
        pairs = np.flatnonzero(taken)
        shares = problem.labelled(
            pairs, share=taken[pairs] / problem.state_sum(taken)[problem.pair_state[pairs]]
        )
        for state, action, share in shares.to_numpy(object).tolist():
            logged.setdefault(str(state), {})[str(action)] = share
        n, seen = (problem.link.to_pairs(each)[..., self._listed] for each in (counts.n, counts.seen))
        return {
            "samples": counts.samples,
            "pairs_allowed": n.size,
            "pairs_seen": int((n > 0).sum()),
            "pairs_unseen": int((~seen).sum()),
            "pairs_thin": int(((n > 0) & (n < THIN)).sum()),
            "thin_below": THIN,
            "n_min": counts.n_min,
            "rewards_seen": [float(rewards.min()), float(rewards.max())]
            if self.has_rewards and len(rewards)
            else None,
            "next_only": [str(label) for label in self.next_only],
            "logged_policy": logged,
        }

    def to_frame(self) -> pd.DataFrame:
        """A row for each pair. With data: its ``samples``, ``logged_share`` n(s, a)/n(s) and ``coverage``.

        With a model: its ``mean_reward`` or ``mean_cost``, and given a discount, its ``value`` q* and whether
        it is ``best``. Where those or the outcomes differ by period, each ``period`` has its rows. The
        samples of a pair in a ``pool`` are the whole pool's.

        Returns
        -------
        DataFrame
        """
        problem, link, columns = self.problem, self.problem.link, dict[str, Any]()
        if link.pools:
            columns["pool"] = np.array(link.pools, dtype=object)
        if isinstance(self.source, MDP):
            columns[f"mean_{problem.payoff}"] = self.source.rewards
            if problem.discount is not None:
                solution = self.source.solve()
                columns["value"] = self.source.action_values(solution.values)
                columns["best"] = solution.policy.probabilities > 0
        if (self.kind == "log" or self.counts.samples) and not problem.parameters:
            n, taken = link.to_pairs(self.counts.n), self.counts.n_taken
            columns["samples"] = n.astype(np.int64)
            columns["logged_share"] = taken / np.maximum(problem.state_sum(taken), 1)[..., problem.pair_state]
            columns["coverage"] = np.select(
                [link.to_pairs(problem.known_pairs), n == 0, n < THIN], ["known", "unseen", "thin"], "seen"
            )
        listed, *values = np.broadcast_arrays(self._listed, *columns.values())
        *periods, pairs = np.nonzero(listed)
        return problem.labelled(
            pairs, *periods, **{name: each[listed] for name, each in zip(columns, values, strict=True)}
        )

    def screen(self) -> Screen:
        return Screen(inspections.blocks(self.to_dict(), self.counts, self.to_frame))

    def __repr__(self) -> str:
        facts = self.to_dict()
        shown = ("states", "pairs", "optimal_value", "samples", "pairs_unseen", "n_min")
        listing = ", ".join(f"{key}={facts[key]:.15g}" for key in shown if facts.get(key) is not None)
        return f"Inspection({self.kind} {self.problem.name!r}, {listing})"


def inspect(
    source: Any,
    options: SourceOptions | None = None,
    *,
    data: LogSource | Sequence[LogSource] = (),
    **fields: Any,
) -> Inspection:
    """Look at anything that `load` takes, with the samples in `data`.

    A log is counted even if it has no rewards yet.

    Parameters
    ----------
    source
        A model, a log, a store or a simulator.
    options
        See `SourceOptions`.
    data
        Logs or samples to count beside it.
    **fields
        Fields of `SourceOptions`, as keywords.

    Returns
    -------
    Inspection
        Its size, coverage and checks, by `to_dict` and `to_frame`.

    Examples
    --------
    >>> import expdesign as xd
    >>> xd.inspect("riverswim").kind
    'model'
    """
    options = combine(options, fields)
    try:
        return Inspection(*load_with_data(source, data, options))
    except MissingRewardsError:
        unpaid = {"rewards": pd.DataFrame({"reward": [0.0]}), "reward_range": None, "known": None}
        loaded, counts = load_with_data(source, data, combine(options, unpaid))
        if isinstance(loaded, MDP) and not loaded.outcomes.reward.any():
            raise
        return Inspection(loaded, counts, has_rewards=False)
