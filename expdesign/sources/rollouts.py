"""A `FeatureTask` as the source of a `Collector`: plans of rollouts, and the returns that they give."""

from dataclasses import dataclass
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from expdesign.collection import Collector
from expdesign.collection.chunks import AtOnce, Chunk, Order, as_rows
from expdesign.collection.findings import recorded_calls, replayed
from expdesign.collection.functions import code_title, code_version
from expdesign.collection.records import rows_of
from expdesign.collection.rollouts import Rollouts, extreme_rewards
from expdesign.collection.simulators import without_addresses
from expdesign.collection.store import ROLLOUTS
from expdesign.collection.tables import roll_out
from expdesign.design.plans import BasePlan
from expdesign.linear.candidates import Candidates
from expdesign.model import MDP, Policy
from expdesign.model.scenarios import Draws
from expdesign.sources.features import LinearPolicy
from expdesign.sources.tasks import FeatureTask, LoggedPairs, LogPlan
from expdesign.support.arrays import Floats, Ints
from expdesign.support.streams import Stream, digest


class Returns(NamedTuple):
    """Rows of a start in the pool, a number of rollouts and their summed return; the calls; their cost."""

    rows: np.ndarray
    samples: int
    cost: float
    #: The extremes among the rewards of single calls.
    rewards: Floats
    #: Why no error bound can rest on the rollouts, or nothing.
    withheld: str
    #: The details of the chunks of this pass and of the iteration's earlier ones, with the calls in order.
    details: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class RolloutPlan(BasePlan):
    """`counts` rollouts of `policy` from each row of `pool`, which cost at most `prices` each.

    They are pass `number`, from 0, of `iteration`, from 1. Under coupled `draws`, the i-th rollout of each of
    the `groups` of rows runs on scenario i of the pass. So a site's own rollouts never share one.
    `earlier` are the `Returns.details` of the pass before.
    """

    pool: Candidates
    counts: Ints
    prices: Floats
    policy: Any
    horizon: int
    iteration: int
    number: int
    draws: Draws
    groups: Ints
    earlier: tuple[Any, ...]

    @property
    def size(self) -> int:
        return int(self.counts.sum()) * self.horizon

    @property
    def most_cost(self) -> float:
        return float(self.prices @ self.counts)

    def record(self) -> tuple[dict[str, Any], np.ndarray]:
        rows = np.flatnonzero(self.counts)
        labels = {key: [*map(_label, column)] for key, column in self.pool.labelled(rows).items()}
        fields = {"iteration": self.iteration, "pass": self.number, "rows": rows.tolist(), **labels}
        if self.draws != "independent":
            fields["draws"] = self.draws
        return fields, self.counts[rows].astype("<i8")

    def collect(self, task: FeatureTask, collector: Collector) -> Returns:
        """Roll out in `task`."""
        stream = collector.stream.child("iteration", self.iteration - 1, self.number)
        if (model := task.model) is not None:
            order: Order = AtOnce(stream=stream, size=self.size, draw=lambda: self._from_table(model, stream))
        else:
            order = self._calls(task, stream)
        walker = task.walker(self.policy) if model is None else None
        chunks = collector.draw(self, order, walker)
        details, withheld = (*self.earlier, *(chunk.details for chunk in chunks)), ""
        if self.draws == "stratified":
            withheld = "The draws are stratified, which no proof covers."
        elif walker is not None:
            withheld = replayed(
                recorded_calls(details), lambda row: walker.describe(*task.start(self.pool, row))
            )
        calls, cost = sum(chunk.calls for chunk in chunks), sum(map(order.cost, chunks))
        return Returns(rows_of(chunks), calls, cost, extreme_rewards(chunks), withheld, details)

    def _from_table(self, model: MDP, stream: Stream) -> Chunk:
        """A model's rollouts, with a row for each start."""
        rows = np.flatnonzero(self.counts)
        counts = self.counts[rows]
        sums, calls, cost = roll_out(model, self.pool.costs, self.policy, rows, counts, self.horizon, stream)
        return Chunk(0, 1, 0, calls, as_rows(rows, 0, sums, counts), {"cost": cost})

    def _calls(self, task: FeatureTask, stream: Stream) -> Rollouts:
        """A simulator's rollouts. A row's scenarios follow those of the rows before it in its group."""
        rows = np.flatnonzero(self.counts)
        first = pd.Series(self.counts).groupby(self.groups).cumsum().to_numpy() - self.counts
        return Rollouts(
            stream=stream,
            size=self.size,
            end=self.size,
            stride=self.horizon,
            starts=[(row, *task.start(self.pool, row)) for row in rows.tolist()],
            counts=self.counts[rows],
            discount=task.discount,
            most_cost=self.most_cost,
            draws=self.draws,
            first=first[rows],
        )


def _label(label: Any) -> int | float | str:
    return label if type(label) in (int, float) else without_addresses(str(label))


@dataclass(frozen=True)
class FeatureSource:
    """`task` as the source of a `Collector`, in a run with the user's `policies`, by their roles."""

    task: FeatureTask
    policies: dict[str, Any]

    @property
    def name(self) -> str:
        """What messages call the source."""
        return self.task.name

    @property
    def is_paid(self) -> bool:
        """Whether the source is a simulator."""
        return self.task.model is None

    def settings(self) -> dict[str, Any]:
        """The settings of the store. The code of the policies may be repaired, as the simulator's may."""
        run, version = self.task.identity()
        # Single precision forgives the last digits, in which machines differ.
        with np.errstate(over="ignore"):
            run["set of features"] = digest(self.task.candidates.features.astype(np.float32))
        run["set of costs"] = digest(self.task.candidates.costs)
        return {
            "kind": ROLLOUTS,
            "run": run | {role: _title(policy) for role, policy in self.policies.items()},
            "code": digest(
                version, *(code_version(each) for each in self.policies.values() if callable(each))
            ),
        }

    def collect(self, plan: RolloutPlan | LogPlan, collector: Collector) -> Returns | LoggedPairs:
        """Carry out `plan`."""
        return plan.collect(self.task, collector)


def _title(policy: Any) -> str:
    """What a store knows a policy by."""
    if isinstance(policy, Policy):
        return digest(policy.probabilities)
    if isinstance(policy, LinearPolicy):
        return digest(policy.weights)
    if isinstance(policy, FunctionType) and policy.__name__ == "<lambda>":  # Its name tells nothing.
        code, held = policy.__code__, [cell.cell_contents for cell in policy.__closure__ or ()]
        plain = [each for each in (*code.co_consts, *held) if isinstance(each, int | float | str)]
        return digest(code.co_code.hex(), repr(code.co_names), repr(plain))
    return "random" if policy is None else code_title(policy)
