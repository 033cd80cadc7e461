"""Whole commands, and how the time grows. The largest inputs run in processes of their own."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd

import expdesign as xd
from experiments.benchmarks.timing import Race, once, race
from experiments.kinds.value import disease

_PIPELINE = """
import time, expdesign as xd
def job(size):
    mdp = xd.load("{name}", discount=0.95, env_options={{"size": size}}, return_range="none")
    counts = xd.collect(mdp, xd.allocate(mdp, 1e5 * mdp.problem.n_pairs), rng=0)
    xd.allocate(counts, counts.samples / 5)
    xd.certify(counts).to_dict()
job({warm})
start = time.perf_counter()
job({size})
print(time.perf_counter() - start)
"""
# A child inherits its parent's peak, so a small process stands between this large one and the job.
_WATCHER = """
import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def _python(arguments, folder=None, variables=None):
    """What Python prints with these arguments."""
    command, environment = [sys.executable, *arguments], os.environ | (variables or {})
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{arguments} failed: {done.stderr}")
    return done.stdout


def _process(arguments, folder=None):
    """What Python prints with these arguments, and its peak memory in MB."""
    *lines, memory = _python(["-c", _WATCHER, *arguments], folder).splitlines()
    return "\n".join(lines), float(memory)


def start_up(settings):
    times = race(partial(_python, ["-m", "expdesign", "--help"]), partial(_python, ["-c", "import numpy"]))
    yield Race("expdesign --help", "import numpy", *times, at_most=3)


def growth(settings):
    for name, power in (("garnet", 1), ("gridworld", 0.5)):
        states = settings.largest_states
        sizes = [round(count**power) for count in (states, states / 10, states / 20)]
        (large, memory), (small, _) = (
            _process(["-c", _PIPELINE.format(name=name, size=size, warm=sizes[-1])]) for size in sizes[:2]
        )
        job = (
            f"build, sample, design and certify {name}, {states:,} states ({memory:,.0f} MB of 2,000 allowed)"
        )
        yield Race(job, "a tenth of the states", float(large), float(small), at_most=15)


def first_run(settings):
    with tempfile.TemporaryDirectory() as cache:
        job = partial(_python, _arguments(settings.plain_run), variables={"NUMBA_CACHE_DIR": cache})
        first, *later = (once(job)[0] for _ in range(3))
    yield Race(f"{settings.plain_run}, with nothing compiled", "a later run", first, min(later), at_most=4)


def budget(settings):
    line = "expdesign budget inventory --epsilon 1"
    times = race(*(partial(_python, _arguments(each)) for each in (line, settings.plain_run)))
    yield Race(line, settings.plain_run, *times, at_most=4)


def chains(settings):
    def certify(states):
        path = Path(__file__).parents[2] / "tests" / "cases" / f"chain{states}_log.csv"
        log = xd.read_log(path, closed=True, discount=1, reward_range=(0, 1), return_range=(0, 1), start=0)
        return xd.certify(log).to_dict()

    times = race(partial(certify, 200), partial(certify, 120))
    yield Race("certify a log of a chain of 200 states, γ 1", "120 states", *times, at_most=4)


def periods(settings):
    states = settings.period_states

    def run(count):
        model = xd.load("garnet", env_options={"size": states}, discount=1, periods=count)
        return xd.run(model, 100 * model.problem.n_pairs, rng=0).to_dict()

    times = race(partial(run, 100), partial(run, 10))
    yield Race(f"run and certify garnet, {states:,} states, 100 periods", "10 periods", *times, at_most=15)


def parameters(settings):
    times = race(*(partial(xd.value_of_information, disease(stages, 10), budget=400) for stages in (20, 2)))
    yield Race("the value of information on 40 parameters", "4 parameters", *times, at_most=15)


def _arguments(line):
    words = shlex.split(line)
    return ["-m", *words] if words[0] == "expdesign" else words[1:]


def public_functions(settings):
    """The seconds of each call at each scale, in one new process, and the input at the largest."""
    arguments = ["-m", "experiments.benchmarks.functions", *map(str, settings.function_scales)]
    tables = [pd.DataFrame(rows) for rows in json.loads(_python(arguments, Path(__file__).parents[2]))]
    seconds = {name: table["seconds"] for name, table in zip(("small", "large"), tables, strict=False)}
    return tables[-1].drop(columns="seconds").assign(**seconds)


def commands(settings):
    """Each command once, in order and in one folder. The races before have compiled their kernels."""
    with tempfile.TemporaryDirectory() as folder:
        for line in settings.commands:
            seconds, (_, memory) = once(partial(_process, _arguments(line), folder))
            yield {"command": line, "seconds": seconds, "MB": round(memory)}
