"""Random models with one kind of rare outcome planted where it matters."""

from functools import cache

import numpy as np

from expdesign.model import MDP, Problem
from expdesign.sources.builtin import built_in


@cache
def planted(kind: str, size: int, chance: float = 0.01) -> MDP:
    """A Garnet model of `size` states, with rewards from 0 to 1 and an outcome of the given `chance` added.

    In the most visited state, the best action can *crash* (lose 60 and end) or fall into a *trap* (a state
    that loses 5 a step); or the second best can win a *jackpot* of 60, or open a *door* (to a state that pays
    5 a step). With *crashes*, the first action of every state pays 0.3 more, and can crash.
    """
    base = built_in("garnet", {"size": size, "actions": 3, "branching": 3, "seed": size}, 0.9)
    base = base.replace(start=0)
    solution, outcomes = base.solve(), base.outcomes
    state = int(np.argmax(base.problem.state_sum(base.occupancy(solution.policy))))
    second, best = 3 * state + np.argsort(outcomes.moments(solution.values, 0.9)[0][3 * state :][:3])[1:]
    side, end = size, size + 1
    pairs, following, reward = {
        "crash": ([best], end, -60.0),
        "jackpot": ([second], state, 60.0),
        "door": ([second], side, 0.0),
        "trap": ([best], side, 0.0),
        "crashes": (list(range(0, 3 * size, 3)), end, -60.0),
    }[kind]
    is_planted = np.isin(outcomes.pairs(), pairs)
    rows = [
        *zip(
            outcomes.pairs(),
            outcomes.next_state,
            outcomes.weight * (1 - chance * is_planted),
            outcomes.reward + 0.3 * is_planted * (kind == "crashes"),
            strict=True,
        ),
        *((pair, following, chance, reward) for pair in pairs),
        (3 * size, side, 1.0, {"door": 5.0, "trap": -5.0}.get(kind, 0.5)),
    ]
    labels = [(s, a) for s in range(size) for a in range(3)] + [(side, 0)]
    problem = Problem.from_pairs(labels, discount=0.9, start=0, name=f"{kind} {size}")
    return MDP.from_rows(problem, *map(np.array, zip(*rows, strict=True)))
