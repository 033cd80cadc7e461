"""How often the checks of a log raise an alarm: on clean logs, and on logs with a known fault."""

import itertools

import numpy as np
import pandas as pd

from examples.pumps import world
from expdesign.model import MDP
from expdesign.reporting import Table
from expdesign.sources import read_log
from expdesign.studies.intervals import share_interval
from expdesign.studies.study_file import StudySettings
from expdesign.support.errors import InputError
from expdesign.support.streams import Stream
from experiments.lab import Cell, Lab
from experiments.suite import problem

#: This many episodes run side by side, each for at most `_LIMIT` steps.
_WIDTH, _LIMIT = 10, 20
_BEHAVIOURS = ("random", "near-optimal", "Q-learning")
_FORMS = (
    "episodes",
    "shuffled episodes",
    "one trajectory, cut into episodes",
    "no ids",
    "panel",
    "panel without times",
    "panel with jitter and missed visits",
    "panel with drop-outs",
    "exported",
)
_DEPENDENCES = ("hidden trait", "previous action", "drift", "longer gaps")
_MISREADINGS = (
    "churn",
    "done at a time limit",
    "steps by action",
    "same-step reset",
    "repeated rows",
    "a fifth of the episodes twice, no times",
    "panel backwards, no times",
)
_BINS = ([2, 2.8, 3.6, 4.5, 5.5, 7.1, 9], 4, 8, 16)


class Settings(StudySettings):
    """`replicates` logs of each kind, problem and number of `rows`, and `workbooks` histories of pumps."""

    problems: list[str]
    rows: list[int]
    replicates: int
    workbooks: int


def simulate(mdp: MDP, rows: int, behaviour: str, variant: str, rng: np.random.Generator) -> pd.DataFrame:
    """A log of episodes. Under a dependence, half of the steps have the outcome of another action."""
    model, outcomes = mdp.problem, mdp.outcomes
    offsets = model.state_offsets
    running, sizes = np.cumsum(outcomes.weight), np.diff(model.state_offsets)
    slots = np.minimum(np.arange(sizes.max()), sizes[:, None] - 1) + offsets[:-1, None]
    q = mdp.solve().policy.probabilities.copy() if behaviour == "near-optimal" else np.zeros(model.n_pairs)
    explores, ticks = 1.0 if behaviour == "random" else 0.2, rows // _WIDTH
    state, episode = rng.choice(model.n_states, _WIDTH, p=model.origin), np.arange(_WIDTH)
    step, previous, records = np.zeros(_WIDTH, int), np.zeros(_WIDTH, int), []
    firsts = rng.choice(model.n_states, (ticks, _WIDTH), p=model.origin)
    for tick in range(ticks):
        greedy = (q[slots[state]] + 1e-9 * rng.random((_WIDTH, slots.shape[1]))).argmax(axis=1)
        choice = np.where(rng.random(_WIDTH) < explores, rng.integers(sizes[state]), greedy)
        choice = np.minimum(choice, sizes[state] - 1)
        is_long = rng.random(_WIDTH) < 0.5
        switches = {
            "hidden trait": episode % 2,
            "previous action": previous % 2,
            "drift": 2 * tick >= ticks,
            "longer gaps": is_long,
        }
        pair = offsets[state] + choice
        acting = offsets[state] + (choice + switches.get(variant, 0)) % sizes[state]
        row = np.searchsorted(running, acting + rng.random(_WIDTH))
        row = row.clip(outcomes.offsets[acting], outcomes.offsets[acting + 1] - 1)
        after, reward = outcomes.next_state[row], outcomes.reward[row]
        ended, cut = after == model.n_states, step == _LIMIT - 1
        if behaviour == "Q-learning":
            ahead = np.where(ended, 0, q[slots[after % model.n_states]].max(axis=1))
            q[pair] += 0.2 * (reward + model.gamma * ahead - q[pair])
        shown = np.where(cut & (variant == "same-step reset"), firsts[tick], after)
        records.append((episode, step, state, choice, reward, shown, ended, cut, is_long))
        over = ended | cut
        resets = ended if variant == "one trajectory, cut into episodes" else over
        state, previous = np.where(resets, firsts[tick], after), choice
        episode, step = np.where(over, episode.max() + np.cumsum(over), episode), np.where(over, 0, step + 1)
    names = ("episode", "t", "state", "action", "reward", "next_state", "terminated", "truncated", "long")
    log = pd.DataFrame(
        {name: np.concatenate(part) for name, part in zip(names, zip(*records, strict=True), strict=True)}
    )
    return log.sort_values(["episode", "t"], ignore_index=True)


def saved(log: pd.DataFrame, variant: str, rng: np.random.Generator) -> pd.DataFrame:
    """The log in the form, or with the fault, that `variant` names."""
    is_long, episodes = log.pop("long"), log["episode"]
    panel, last = log.drop(columns=["next_state", "truncated"]), episodes.max() + 1
    match variant:
        case "shuffled episodes":
            return log.sample(frac=1, random_state=rng)
        case "no ids":
            return log.drop(columns=["episode", "t"])
        case "panel":
            return panel
        case "panel with jitter and missed visits":
            days = 7 * panel.pop("t") + rng.integers(3, size=len(panel))
            panel["Visit date"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")
            return panel.assign(state=panel["state"].mask(rng.random(len(panel)) < 0.02)).sample(
                frac=0.97, random_state=rng
            )
        case "panel with drop-outs":
            return panel[panel["t"] < rng.geometric(0.05, last)[episodes]].assign(
                truncated=lambda rows: ~rows.duplicated("episode", keep="last")
            )
        case "exported":
            return read_log(log.drop(columns=["episode", "t"]), autoreset="none").to_frame()
        case "longer gaps" | "steps by action":
            length = 2 + (is_long if variant == "longer gaps" else log["action"] % 2)
            return (log if variant == "longer gaps" else panel).assign(
                t=length.groupby(episodes).cumsum() - length
            )
        case "churn":
            return panel[panel["t"] < rng.geometric(0.05, last)[episodes]].drop(columns="terminated")
        case "done at a time limit":
            return panel.assign(done=log["terminated"] | log["truncated"]).drop(columns="terminated")
        case "panel without times":
            return log.drop(columns=["t", "next_state"])
        case "panel backwards, no times":
            return log.drop(columns=["t", "next_state", "truncated"])[::-1]
        case "a fifth of the episodes twice, no times":
            return pd.concat([log, log.assign(episode=episodes + last)[episodes % 5 == 0]]).drop(columns="t")
        case "repeated rows":
            return pd.concat([log, log[: len(log) // 10]])
    return log


def alarm(log: pd.DataFrame, **options: object) -> str:
    """The question that reading `log` raises, or why it gives no guarantee, or nothing."""
    try:
        return "".join(read_log(log, **options).violations[:1])
    except InputError as error:
        return str(error)


def alarms(name: str, rows: int, behaviour: str, variants: tuple[str, ...], stream: Stream) -> list[str]:
    """The alarm on a new log of each variant."""
    mdp, found = problem(name), []
    for variant in variants:
        rng = stream.child(variant).generator()
        log = saved(simulate(mdp, rows, behaviour, variant, rng), variant, rng)
        found.append(alarm(log, discount=mdp.problem.gamma))
    return found


def workbook_alarms(stream: Stream) -> list[str]:
    """The alarm on a new history of the pumps, under each choice of bins."""
    history = world.history(stream.generator())
    return [alarm(history, bins={"Vibration": bins}, discount=0.99) for bins in _BINS]


def _runs(
    settings: Settings, lab: Lab, behaviours: tuple[str, ...], variants: tuple[str, ...]
) -> pd.DataFrame:
    cases = list(itertools.product(lab.available(settings.problems), settings.rows, behaviours))
    found = lab.repeat(
        alarms, [Cell((*case, variants), lab.stream(*case), settings.replicates) for case in cases]
    )
    rows = [
        (*case, variant, text)
        for case, logs in zip(cases, found, strict=True)
        for texts in logs
        for variant, text in zip(variants, texts, strict=True)
    ]
    return pd.DataFrame(rows, columns=["problem", "rows", "behaviour", "log", "alarm"])


def _shares(runs: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    return pd.DataFrame(
        dict(zip(keys, values, strict=True))
        | {"logs": len(group)}
        | share_interval(int((group["alarm"] != "").sum()), len(group)).columns("alarms")
        for values, group in runs.groupby(keys, sort=False)
    )


def measure(settings: Settings, lab: Lab) -> list[Table | str]:
    """False alarms by form and by behaviour, and power by fault and size."""
    clean = _runs(settings, lab, _BEHAVIOURS, _FORMS)
    books = lab.map(workbook_alarms, [(lab.stream("pumps", k),) for k in range(settings.workbooks)])
    pumps = pd.DataFrame({"log": "binned workbook of pumps", "alarm": np.ravel(books)})
    everything = pd.concat([clean, pumps])
    faulty = _runs(settings, lab, _BEHAVIOURS[:1], _DEPENDENCES + _MISREADINGS)
    false = everything[everything["alarm"] != ""]
    return [
        Table(
            "false-alarms",
            "Alarms on clean logs",
            _shares(pd.concat([everything, everything.assign(log="all")]), ["log"]),
            notes=["95% intervals. The pumps' readings are Markov, and their bins are only roughly so."],
        ),
        Table("by-behaviour", "The same, by how the actions were chosen", _shares(clean, ["behaviour"])),
        *[Table("alarms", "The false alarms", false.fillna(""))] * (len(false) > 0),
        Table(
            "power",
            "Alarms on logs with a fault",
            _shares(faulty, ["log", "rows"]),
            notes=[
                "In the first four, half of the steps have the outcomes of another action of their state: in "
                "every other episode, after every other action, in the later half, or where the next row "
                "comes later. On some problems that changes little, and then no alarm is due."
            ],
            pivot=("log", "rows", "alarms"),
        ),
        Table(
            "power-by-problem",
            "Alarms on the longest logs with a fault",
            _shares(faulty[faulty["rows"] == max(settings.rows)], ["problem", "log"]).filter(
                ["problem", "log", "alarms"]
            ),
            pivot=("problem", "log", "alarms"),
        ),
    ]
