"""Every speed target beside its peer, and the time of whole commands. Run it on an idle machine."""

import pandas as pd

from expdesign.reporting import Table
from expdesign.studies.study_file import StudySettings
from expdesign.support.progress import tracked
from experiments.benchmarks import collecting, scaling, solvers
from experiments.lab import Lab

_RACES = {
    race.__name__: race
    for race in (
        *(solvers.allocations, solvers.solving, solvers.replicates, solvers.feature_designs),
        *(collecting.trajectories, collecting.functions, collecting.logs, collecting.large_budgets),
        collecting.stratified_calls,
        *(scaling.growth, scaling.start_up, scaling.first_run, scaling.budget),
        *(scaling.chains, scaling.periods, scaling.parameters),
    )
}


class Settings(StudySettings):
    races: tuple[str, ...] = tuple(_RACES)
    allocation_pairs: list[int]
    solve_states: list[int]
    replicates: int
    design_shape: tuple[int, int]
    steps: int
    slow_calls: int
    log_rows: int
    largest_states: int
    period_states: int
    function_scales: list[int]
    plain_run: str
    commands: list[str]


def measure(settings: Settings, lab: Lab):
    rows = []
    for name in tracked("speed", settings.races):
        rows += [race.row() for race in _RACES[name](settings)]
    method = "Wall-clock seconds, warm: the best of several runs, taken in turns. The two answers must agree."
    logs = "Reading a log also matches its labels, checks every row, and sorts and counts the outcomes."
    warm = "One run each, after the races have compiled the inner loops. MB is the main process's peak."
    sizes = (
        "Seconds of one call each, with any answer in words. The input is the large one, which has about "
        f"{settings.function_scales[-1]} times the states, points or calls of the small one. The small calls "
        "come first, in a new process, and include the imports and the loading of compiled loops."
    )
    return [
        Table("peers", "Beside the peers", pd.DataFrame(rows), notes=[method, logs]),
        Table("commands", "Whole commands", pd.DataFrame(scaling.commands(settings)), notes=[warm]),
        Table("functions", "Every public function", scaling.public_functions(settings), notes=[sizes]),
    ]
