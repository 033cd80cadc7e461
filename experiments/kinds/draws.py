"""The calls that coupled draws save on simulators, over independent draws."""

import importlib.util

import pandas as pd

from expdesign.reporting import Table
from expdesign.reporting.comparisons import MEAN_OVER_PROBLEMS
from expdesign.studies.intervals import summarise
from expdesign.studies.savings import savings
from expdesign.studies.study_file import Strict, StudySettings
from experiments.lab import Lab
from experiments.simulators import simulator, truth

DEFAULT, INDEPENDENT, UNIFORM = "stratified", "independent", "uniform, independent"
#: The strategy and the draws behind each label.
VARIANTS = {
    DEFAULT: ("variance-weighted", "stratified"),
    "common": ("variance-weighted", "common"),
    "even counts, stratified": ("uniform", "stratified"),
    INDEPENDENT: ("variance-weighted", "independent"),
    UNIFORM: ("uniform", "independent"),
}
PACKAGES = {"Ciw": "ciw", "SysAdmin": "pyRDDLGym", "clinic": "simpy"}
DEFINITION = (
    "Columns are calls a pair. A cell is the calls that {} needs for the same mean regret, over those of the "
    "row; below 1 it is a loss, and it is blank where no run had any regret. Brackets are 95% bootstrap "
    "intervals. Independent draws are taken from the model that judges the policies."
)


class Group(Strict):
    title: str
    simulators: list[str]
    per_pair: list[float]
    replicates: int
    #: Independent draws are taken from the model, at 2, 4, 8, ... a pair up to this. Without it they come
    #: from the simulator, at the same budgets as the others, and only regrets are shown.
    baseline_up_to: int = 0
    variants: list[str] = [DEFAULT]  # noqa: RUF012 - pydantic copies defaults


class Settings(StudySettings):
    groups: dict[str, Group]


def runs_of(group: Group, lab: Lab):
    absent = [name for name in group.simulators if not importlib.util.find_spec(PACKAGES.get(name, "numpy"))]
    lab.notes.extend(f"{name} was skipped: {PACKAGES[name]} is not installed." for name in absent)
    names = [name for name in group.simulators if name not in absent]
    models = lab.map(truth, [(name,) for name in names])
    for label in [*group.variants, INDEPENDENT, UNIFORM] if names else []:
        strategy, draws = VARIANTS[label]
        is_live = draws != "independent" or not group.baseline_up_to
        doublings = [2**k for k in range(1, group.baseline_up_to.bit_length())]
        yield lab.compare(
            dict(zip(names, map(simulator, names) if is_live else models, strict=True)),
            truth=models if is_live else None,
            strategies={label: strategy},
            draws=draws,
            estimator="plug-in",
            per_pair=group.per_pair if is_live else doublings,
            replicates=group.replicates,
        ).runs.assign(strategy=label)


def measure(settings: Settings, lab: Lab):
    tables, regrets = [], []
    for key, group in settings.groups.items():
        if not (frames := list(runs_of(group, lab))):
            continue
        runs = pd.concat(frames, ignore_index=True)
        regrets.append(summarise(runs[runs["per_pair"].isin(group.per_pair)]))
        if not group.baseline_up_to:
            continue
        for baseline, meaning in (
            (INDEPENDENT, "the design with independent draws"),
            (UNIFORM, "uniform sampling"),
        ):
            shown = group.variants if baseline == INDEPENDENT else [DEFAULT]
            found = savings(runs[runs["strategy"].isin([*shown, baseline])], baseline=baseline, by="strategy")
            found = found.sort_values("problem", key=lambda name: name == MEAN_OVER_PROBLEMS, kind="stable")
            name = key if baseline == INDEPENDENT else f"{key}-over-uniform"
            title, notes = f"{group.title}: saving over {meaning}", [DEFINITION.format(meaning)]
            tables.append(
                Table(name, title, found, notes=notes, pivot=("problem", "strategy", "per_pair", "saving"))
            )
    columns = ["problem", "strategy", "per_pair", "budget", "regret", "regret_low", "regret_high"]
    return [*tables, Table("regret", "Mean regret", pd.concat(regrets, ignore_index=True)[columns])]
