"""The loop of ask, collect and tell, and the one gate through which a budget is spent."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar

from expdesign.collection.collector import Collector
from expdesign.collection.store import StoreRefusedError
from expdesign.design.plans import BasePlan
from expdesign.model.scenarios import Draws
from expdesign.support.display import amount
from expdesign.support.errors import ExpdesignError
from expdesign.support.streams import Stream

#: By how much, as a share of the budget, sums of costs may differ through rounding.
_ROUNDING = 1e-12


def stored_draws(stored: Draws, asked: Draws | None) -> Draws:
    """The draws that a store's run began with. It goes on with them, so others may not be `asked` for."""
    if asked not in (None, stored):
        raise StoreRefusedError(
            f"the store's run began with {stored} draws, not {asked}: leave out --draws, or use another store"
        )
    return stored


class _Data(Protocol):
    @property
    def samples(self) -> int: ...


_Plan = TypeVar("_Plan", bound=BasePlan)
_Samples = TypeVar("_Samples", bound=_Data)


class Loop(ABC, Generic[_Plan, _Samples]):
    """An experiment of any kind. A subclass says what to ask for next, and what it learns when told.

    Attributes
    ----------
    budget
        What may be spent, or None for no limit.
    stream
        The seed of the designs.
    """

    budget: float | None
    stream: Stream

    @property
    @abstractmethod
    def spent(self) -> float:
        """The cost of the samples told so far."""

    @abstractmethod
    def ask(self) -> _Plan | None:
        """The next plan, or None once the run is over."""

    @abstractmethod
    def tell(self, samples: _Samples) -> None:
        """Add new samples and charge them."""

    @abstractmethod
    def restore(self, fields: dict[str, Any], weights: bytes) -> _Plan:
        """A stored plan, from its `BasePlan.record`. The rounds before it have been told."""

    def resumed(self, collector: Collector) -> None:
        """Called when the stored rounds have been told, and before anything new is asked."""

    def advance(self, collect: Callable[[_Plan], _Samples]) -> bool:
        """Do one round with `collect`, and say whether there was one to do.

        Parameters
        ----------
        collect
            Takes a plan and returns its samples.

        Returns
        -------
        bool
        """
        plan = self.ask()
        if plan is not None and not self._affords(plan):
            raise ExpdesignError(f"{plan!r} would overspend the budget of {amount(self.budget or 0)}")
        return plan is not None and self._carry_out(plan, collect)

    def run(self, collector: Collector) -> None:
        """Take up the collector's store where it broke off, and go on by rounds to the end.

        Stored rounds are told as they were planned, so nothing that was paid for depends on a design being
        found again.

        Parameters
        ----------
        collector
            Draws the samples and keeps the store.
        """

        def collect(plan: _Plan) -> Any:
            return collector.collect(plan, spending=(self.spent, self.budget))

        self.stream = collector.stream
        for record in collector.stored_records():
            if not self._affords(plan := self.restore(*record)):
                raise StoreRefusedError(
                    f"the store's rounds cost more than the budget of {amount(self.budget or 0)}: "
                    f"give the budget that they were planned for, or {collector.way_out}"
                )
            self._carry_out(plan, collect)
        self.resumed(collector)
        while self.advance(collect):
            pass

    def _affords(self, plan: BasePlan) -> bool:
        budget = math.inf if self.budget is None else self.budget
        return self.spent + plan.most_cost <= budget * (1 + _ROUNDING)

    def _carry_out(self, plan: _Plan, collect: Callable[[_Plan], _Samples]) -> bool:
        samples = collect(plan)
        if samples.samples:  # None come where the first step of an episode costs more than is left.
            self.tell(samples)
        return samples.samples > 0
