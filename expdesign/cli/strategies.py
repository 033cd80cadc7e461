"""The options that choose a strategy."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import expdesign as xd
from expdesign.cli.options import option, parameter, with_flags
from expdesign.support.flags import flags_of
from expdesign.support.job_options import (
    ESTIMATOR,
    REQUIRE_GUARANTEE,
    STRATEGY_NAMES,
    Estimator,
    StrategyChoices,
)

Baseline = Annotated[str | None, parameter(flags_of(StrategyChoices)["baseline"])]
EstimatorOption = Annotated[Estimator, parameter(ESTIMATOR)]
RequireGuarantee = Annotated[bool, parameter(REQUIRE_GUARANTEE)]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
@with_flags(StrategyChoices)
class StrategyOptions:
    """How to spend the budget. The library checks these options, and chooses the strategy."""

    strategy: Annotated[
        str | None,
        option("NAME", f"{STRATEGY_NAMES}. By default variance-weighted; with --epsilon, certificate."),
    ] = None

    @property
    def name(self) -> str:
        """The strategy that the options name or imply, an epsilon apart."""
        from expdesign.design.strategies import default_strategy

        return self.strategy or default_strategy(**self.choices)

    @property
    def plans_trajectories(self) -> bool:
        """Whether the strategy designs a behaviour policy."""
        from expdesign.design.occupancy.behavior import InEpisodes
        from expdesign.design.strategies import STRATEGIES

        return issubclass(STRATEGIES.get(self.name, object), InEpisodes)

    def files(self) -> list[str | None]:
        """The files that these options name."""
        choices = self.choices
        return [
            strategy_file(self.strategy),
            strategy_file(choices["behavior"]) or choices["behavior"],
            choices["baseline"],
            *(choices["policies"] or ()),
        ]

    def keywords(self, problem: "xd.Problem") -> dict[str, Any]:
        """The options as the library takes them, with their files read."""
        from expdesign.collection.loading import load_strategy

        choices = self.choices
        return choices | {
            "strategy": self.strategy and load_strategy(self.strategy),
            "behavior": choices["behavior"] and read_behavior(choices["behavior"], problem),
            "baseline": read_baseline(choices["baseline"], problem),
            "policies": [xd.read_policy(path, problem) for path in choices["policies"] or ()],
        }

    @property
    def choices(self) -> dict[str, Any]:
        """The `StrategyChoices`, as they were typed."""
        return {key: getattr(self, key) for key in flags_of(StrategyChoices)}


def strategy_file(name: str | None) -> str | None:
    """The file of a user's own strategy."""
    return name.rpartition(":")[0] if name and ".py:" in name else None


def read_baseline(name: str | None, problem: "xd.Problem") -> Any:
    """The policy in a file, and ``logged`` or ``random`` as it is."""
    return name if name is None or name in ("logged", "random") else xd.read_policy(name, problem)


def read_behavior(name: str | None, problem: "xd.Problem") -> "xd.Policy | str":
    """The policy in a file, and a name as it is."""
    if name is None:
        return "random"
    is_name = name in ("random", "logged") or name.startswith("egreedy") or not Path(name).suffix
    return name if is_name and not Path(name).is_file() else xd.read_policy(name, problem)
