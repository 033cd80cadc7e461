"""Combination locks of growing length, on which the cost of passive logging doubles with each state."""

import pandas as pd

from expdesign.reporting import Chart, Table
from expdesign.reporting.charts import plot_curves
from expdesign.sources import load
from expdesign.studies.study_file import StudySettings
from experiments.kinds.trajectories import LOGGERS, steps_to_reach
from experiments.lab import Lab

STRATEGIES = {
    "generative": "variance-weighted",
    **{label: LOGGERS[label] for label in ("designed", "explorer", "random")},
}


class Settings(StudySettings):
    target: float
    sizes: list[int]
    longest_random: int
    replicates: int


def span(label: str, size: int) -> tuple[float, float]:
    """The budgets in which to look. A random walk opens the lock about once in 2^(size + 1) steps."""
    if label == "random":
        return 2.0**size / 2, 2.0**size * 20
    return size, (10 if label == "generative" else 200) * size


def measure(settings: Settings, lab: Lab):
    rows = []
    for size in settings.sizes:
        model = load("lock", env_options={"size": size}, return_range="none").replace(name=f"lock {size}")
        for label, strategy in STRATEGIES.items():
            if label != "random" or size <= settings.longest_random:
                found = steps_to_reach(
                    model, strategy, settings.target, span(label, size), settings.replicates, lab
                )
                rows.append({"states": size, "strategy": label, **found.columns("samples")})
    frame = pd.DataFrame(rows)
    title = f"Samples to a mean regret of {settings.target:.0%} of a random policy's"

    def draw(ax):
        plot_curves(frame, x="states", y="samples", by="strategy", ax=ax, xlabel="states in the lock")
        ax.set(xscale="linear", xlim=(0, max(settings.sizes) * 1.03))

    notes = [
        f"{settings.replicates} replicates, 95% bootstrap intervals, episodes of 100 steps.",
        f"Random logging was run up to {settings.longest_random} states.",
    ]
    return [
        Chart("locks", title, draw),
        Table("samples", title, frame, notes=notes, pivot=("states", "strategy", "samples")),
    ]
