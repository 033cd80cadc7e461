"""What the checks of one log have found."""

from dataclasses import dataclass, field

from expdesign.model import Check
from expdesign.support.options import SourceOptions

#: Patterns that chance gives more seldom than this are asked about.
RARE = 1e-4
#: So few rows show no pattern, and as lost endings they weigh less than the log(1/δ) in any confidence set.
FEW = 2


@dataclass
class Report:
    """What the checks of the log `name` have found so far, and `notes` on how it is read."""

    name: str
    options: SourceOptions
    checks: list[Check] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def passed(self, name: str, detail: str) -> None:
        """Record a check that found nothing."""
        self.checks.append(Check(self.name, name, "passed", detail))

    def skipped(self, name: str, detail: str) -> None:
        """Record a check that the log does not allow."""
        self.checks.append(Check(self.name, name, "skipped", detail))

    def noted(self, name: str, detail: str) -> None:
        """Record a finding that changed how the log is read."""
        self.checks.append(Check(self.name, name, "noted", detail))

    def failed(self, name: str, clause: str, remedy: str) -> None:
        """Record evidence that the rows are not fresh draws, which ``--assume-markov`` waives."""
        detail = f"In {self.name}, {clause}. {remedy}, or give --assume-markov."
        self.checks.append(Check(self.name, name, "failed", detail))

    def uncovered(self, name: str, detail: str) -> None:
        """Record that no proof covers how the rows came about."""
        self.checks.append(Check(self.name, name, "failed", detail))
