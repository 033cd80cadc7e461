"""The simulators of the studies, each with the model that judges its policies."""

import itertools
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from scipy import stats

import expdesign as xd
from examples.simulators import PROBLEMS
from expdesign.support.streams import Stream
from experiments.rare_models import planted
from experiments.suite import EXAMPLES, entries, entry, problem

EXAMPLE_STEPS = {step.__name__: step for step in PROBLEMS}
#: Paths less likely than this are left out of an enumerated model.
NEGLIGIBLE = 1e-10


class Enumerator:
    """Stands in for `rng`, and takes a simulator down each of its paths in turn.

    `random()` may only be compared with a chance. `uniform` takes Gauss's two nodes, which keep its first
    three moments, so it may only enter the reward, and linearly.
    """

    def __init__(self):
        self.path, self.depth = [], 0

    def branch(self, options):
        if self.depth == len(self.path):
            self.path.append(
                [option for option in options if option[1] * self.chance > NEGLIGIBLE] or [options[0]]
            )
        value, chance = self.path[self.depth][-1]
        self.depth, self.chance = self.depth + 1, self.chance * chance
        return value

    def outcomes(self, step, state, action):
        while True:
            self.depth, self.chance = 0, 1.0
            yield step(state, action, self), self.chance
            while self.path and len(self.path[-1]) == 1:
                self.path.pop()
            if not self.path:
                return
            self.path[-1].pop()

    def random(self):
        return self

    def __lt__(self, chance):
        return self.branch([(True, chance), (False, 1 - chance)])

    def uniform(self, low, high):
        return self.branch([((low + high + side * (high - low) / 3**0.5) / 2, 0.5) for side in (-1, 1)])

    def poisson(self, mean):
        return self.branch(masses(stats.poisson, int(3 * mean) + 15, mean))

    def binomial(self, n, chance):
        return self.branch(masses(stats.binom, n, n, chance))


@cache
def masses(law, top, *parameters):
    return list(enumerate(law.pmf(np.arange(top + 1), *parameters).tolist()))


def enumerated(simulator, step):
    """The model of a simulator that `Enumerator` can follow."""
    rows = [
        (pair, simulator.problem.n_states if ended else simulator.problem.state(state), chance, reward)
        for pair, arguments in enumerate(simulator.arguments)
        for (state, reward, ended), chance in Enumerator().outcomes(step, *arguments)
    ]
    return xd.MDP.from_rows(simulator.problem, *zip(*rows, strict=True))


def sampled(simulator, per_pair):
    """The model of a large stratified sample."""
    budget, stream = per_pair * simulator.problem.n_pairs, Stream(0, ("reference",))
    counts = xd.run(simulator, budget, strategy="uniform", draws="stratified", rng=stream).counts
    return xd.MDP(simulator.problem, counts.shares())


def seats(left, fare, rng):
    """Selling 30 seats at one of five fares, until a departure that comes at random."""
    sold = min(left, rng.poisson(9 * 0.6**fare))
    returned = rng.binomial(sold, 0.1)
    left = left - sold + returned
    return left, (sold - returned) * (50 + 30 * fare), left == 0 or rng.random() < 0.08


def fishery(stock, effort, rng):
    """Logistic growth under good and bad years, and a catch that depends on the effort."""
    caught = rng.binomial(stock, 0.12 * effort)
    left, year = stock - caught, 0.2 if rng.random() < 0.25 else 0.8
    born = rng.poisson(0.3 + year * left * (1 - left / 24))
    return min(20, left + born), caught * rng.uniform(2, 4) - 1.5 * effort, False


def reservoir(level, release, rng):
    """Skewed inflows, a random price of power, and a penalty for floods."""
    level = level - release + rng.gamma(1.5, 2.0)
    income = rng.lognormal(0, 0.3) * release**0.8 * (1 + level / 30) - 3 * max(level - 15, 0)
    return min(round(level), 15), income, False


def outbreak(ill, distancing, rng):
    """Each of 30 people meets others at random: up to 300 numbers, whose roles change with every case."""
    is_ill, new = np.arange(30) < ill, 0
    for person in rng.permutation(30):
        if is_ill[person]:
            new += rng.random() < 0.55
        else:
            met = rng.integers(30, size=rng.poisson(6 - 1.5 * distancing))
            new += rng.random() < 1 - 0.99 * 0.87 ** is_ill[met].sum()
    return min(int(new), 20), -float(new) - 0.9 * distancing**1.5, False


def call_centre(waiting, agents, rng):
    """Four hours of a call centre in Ciw, which draws from the global `random`."""
    import ciw

    network = ciw.create_network(
        arrival_distributions={
            "old": [ciw.dists.Sequential([0.0, 1e9])],
            "new": [ciw.dists.Exponential(2.5)],
        },
        batching_distributions={
            "old": [ciw.dists.Deterministic(waiting)],
            "new": [ciw.dists.Deterministic(1)],
        },
        service_distributions={kind: [ciw.dists.Uniform(0.3, 1.5)] for kind in ("old", "new")},
        number_of_servers=[agents],
    )
    simulation = ciw.Simulation(network)
    simulation.simulate_until_max_time(4)
    left = simulation.nodes[1].number_of_individuals
    waits = sum(record.waiting_time for record in simulation.get_all_records())
    return min(left, 9), -6.0 * agents - waits - 2 * left - 6 * max(left - 9, 0), False


COMPUTERS = 6
#: A ring with one shortcut, for the SysAdmin domain of the 2011 planning competition.
LINKS = [*((k, (k + 1) % COMPUTERS) for k in range(COMPUTERS)), (0, 3)]


@cache
def rddl_simulator():
    import pyRDDLGym
    from rddlrepository import RDDLRepoManager

    domain = RDDLRepoManager().get_problem("SysAdmin_MDP_ippc2011").get_domain()
    names, links = ", ".join(f"c{k}" for k in range(COMPUTERS)), [f"CONNECTED(c{a}, c{b});" for a, b in LINKS]
    with tempfile.TemporaryDirectory() as folder:
        (instance := Path(folder, "ring.rddl")).write_text(
            f"non-fluents ring {{ domain = sysadmin_mdp; objects {{ computer : {{{names}}}; }}; "
            f"non-fluents {{ {' '.join(links)} }}; }} instance ring1 {{ domain = sysadmin_mdp; "
            "non-fluents = ring; max-nondef-actions = 1; horizon = 40; discount = 1.0; }"
        )
        return pyRDDLGym.make(domain, str(instance)).sampler


def sysadmin(running, reboot, rng):
    """pyRDDLGym's SysAdmin. The bits of the state say which computers run."""
    simulator, each = rddl_simulator(), np.arange(COMPUTERS)
    simulator.rng, simulator.subs["running"] = rng, (running >> each & 1).astype(bool)
    reward = simulator.step({"reboot": each == reboot})[1]
    return int(simulator.subs["running"] @ (1 << each)), reward, False


def sysadmin_formula(running, reboot, rng):
    """The same domain, from its published equations."""
    following = 0
    for k in range(COMPUTERS):
        feeding = [running >> a & 1 for a, b in LINKS if b == k]
        chance = 0.45 + 0.5 * (1 + sum(feeding)) / (1 + len(feeding)) if running >> k & 1 else 0.1
        following += (k == reboot or rng.random() < chance) << k
    return following, running.bit_count() - 0.75 * (reboot < COMPUTERS), False


def grid(states, actions):
    return list(itertools.product(states, range(actions)))


#: The function, its pairs, its start, and what gives its model: a function to enumerate, or a sample's size.
OWN = {
    "seats": (seats, grid(range(1, 31), 5), 30, seats),
    "fishery": (fishery, grid(range(21), 5), 10, fishery),
    "reservoir": (reservoir, [(s, a) for s, a in grid(range(16), 8) if a <= s], 8, 4096),
    "outbreak": (outbreak, grid(range(21), 4), 5, 1024),
    "Ciw": (call_centre, [(s, a + 1) for s, a in grid(range(10), 5)], 0, 1024),
    "SysAdmin": (sysadmin, grid(range(2**COMPUTERS), COMPUTERS + 1), 2**COMPUTERS - 1, sysadmin_formula),
}


@cache
def simulator(name):
    """A simulator by name: one of `OWN`, an example, or a Gymnasium problem of the suite, stepped live."""
    if name == "clinic":
        options = {"actions": EXAMPLES / "clinic" / "actions.csv", "discount": 0.98, "start": "(0, 0)"}
        return xd.load(f"{EXAMPLES}/clinic/clinic.py:step", minimize=True, **options)
    if name in OWN:
        step, pairs, start, _ = OWN[name]
        return xd.load(step, actions=pairs, start=start, discount=0.95)
    if name in EXAMPLE_STEPS:
        pairs, rewards = PROBLEMS[EXAMPLE_STEPS[name]]
        return xd.load(EXAMPLE_STEPS[name], actions=pairs, start=0, discount=0.95, reward_range=rewards)
    live = entry(name)
    return xd.load(
        live.source, live=True, discount=live.discount, env_options=live.env_options, periods="none"
    )


@cache
def truth(name):
    """The model that judges a simulator's policies."""
    if name == "clinic":
        return xd.load(EXAMPLES / "clinic" / "truth.csv", discount=0.98, start="(0, 0)")
    if name not in OWN and name not in EXAMPLE_STEPS:
        return problem(name)
    how = OWN[name][3] if name in OWN else EXAMPLE_STEPS[name]
    return (sampled if isinstance(how, int) else enumerated)(simulator(name), how)


def source_and_model(name):
    """A problem of the suite, ``KIND SIZE`` for a planted outcome, or a simulator; and its true model."""
    if name in entries():
        return (problem(name),) * 2
    kind, _, size = name.partition(" ")
    return (planted(kind, int(size)),) * 2 if size else (simulator(name), truth(name))
