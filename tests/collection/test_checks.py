"""A simulator is checked by what it does, with no call beyond the budget."""

import copy
import ctypes
import itertools
import random
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import numba
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import expdesign as xd

CASES = Path(__file__).parents[1] / "cases" / "simulators.py"
DECLARED = {
    "actions": [("s", "safe"), ("s", "risky")],
    "discount": 1,
    "reward_range": (0, 1),
    "return_range": (0, 1),
}


def simulator(step, **options):
    return xd.from_function(f"{CASES}:{step}" if isinstance(step, str) else step, **(DECLARED | options))


def n_distinct(counts):
    return len(counts.outcomes.reward)


def test_an_own_generator_repeats_nothing_on_workers():
    counts = xd.run(simulator("own_generator"), 400, draws="independent", jobs=2, rng=0).counts
    assert len(set(counts.outcomes.reward)) == 400
    assert (
        counts.fingerprint
        == xd.run(simulator("own_generator"), 400, draws="independent", rng=0).counts.fingerprint
    )


FOUND = {
    "helper": "OWN = np.random.default_rng(0)\ndef inner(): return OWN.random()\ndef noise(): return inner()",
    "class": "class A:\n own = random.Random(0)\n def go(a): return a.own.random()\nnoise = lambda: A().go()",
    "neighbour": "import neighbour\ndef noise(): return neighbour.draw()",
    "wrapper": "import functools\nnoise = functools.partial(lambda g: g.rand(), np.random.RandomState(0))",
}
HIDDEN = {
    "by name": "OWN = np.random.default_rng(0)\ndef noise(): return globals()['OWN'].random()",
    "made late": "import functools\n@functools.cache\ndef own(): return random.Random(0)\n"
    "noise = lambda: own().random()",
    "deaf": "class R(random.Random):\n def seed(self, *a): pass\n"
    "OWN = R(); random.Random.seed(OWN, 0)\nnoise = OWN.random",
}


def extended(code, reward, draws):
    """A run that is extended as if by another process, which loads the simulator anew."""
    Path("neighbour.py").write_text("import random\nOWN = random.Random(0)\ndef draw(): return OWN.random()")
    step = f"def step(state, action, rng): return None, {reward}, True"
    Path("own.py").write_text(f"import random\nimport numpy as np\n{code}\n{step}")
    for budget in (600, 1500):
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(sys.modules, "neighbour", neighbour := ModuleType("neighbour"))
            exec(Path("neighbour.py").read_text(), vars(neighbour))
            exec(Path("own.py").read_text(), space := {"__name__": "own"})
            result = xd.run(simulator(space["step"]), budget, strategy="uniform", draws=draws, store="run.db")
    return result


@pytest.mark.parametrize("draws", ["independent", "common"])
@pytest.mark.parametrize("code", FOUND.values(), ids=FOUND)
def test_generators_within_reach_are_seeded(code, draws):
    result = extended(code, "noise()", draws)
    assert n_distinct(result.counts) == 1500
    assert result.certificate.regret_bound is not None


@pytest.mark.parametrize(("reward", "draws"), [("noise()", "independent"), ("int(noise() < 0.2)", "common")])
@pytest.mark.parametrize("code", HIDDEN.values(), ids=HIDDEN)
def test_replays_withhold_the_guarantee_even_after_export(code, reward, draws):
    result = extended(code, reward, draws)
    stored = xd.read_store("run.db")
    for counts in (result.counts, stored, xd.read_log(xd.write_log(stored, "log.csv"), stored.problem)):
        assert counts.samples == 1500
        assert "repeats itself" in xd.certify(counts).withheld[0]


def resets_numpy(state, action, rng):
    np.random.seed(3)  # noqa: NPY002
    return None, rng.random() * np.random.random(), True  # noqa: NPY002


def lucky(noise):
    return lambda state, action, rng: (None, 0.5 if action == "safe" else float(noise() < 0.2), True)


@pytest.mark.parametrize("draws", ["independent", "stratified"])
@pytest.mark.parametrize(
    "step",
    [
        "seeds_itself",
        resets_numpy,
        lucky(lambda: np.random.default_rng(3).random()),
        lucky(lambda: np.random.RandomState(3).rand()),
        lucky(lambda: random.Random(1).random()),
        lucky(lambda: stats.uniform.rvs(random_state=1)),
    ],
)
def test_a_fixed_seed_is_asked_about_at_once(step, draws):
    with pytest.raises(xd.InputError, match=r"alike in every call.*--allow-fixed-seeds"):
        xd.run(simulator(step), 40, strategy="uniform", draws=draws, store="run.db")
    stored = xd.read_store("run.db")
    assert stored.samples <= 23
    assert stored.violations
    assert xd.run(simulator(step, allow_fixed_seeds=True), 40, draws=draws).samples == 40


TEMPLATE = {"rng": np.random.RandomState(0)}
TEMPLATE["rng"].rand()


def seeded_from_rng(state, action, rng):
    random.seed(int(rng.integers(2**32)))
    return None, random.random() * np.random.default_rng(rng.integers(2**32)).random(), True


def unused_seed(state, action, rng):
    random.seed(0), np.random.seed(0), np.random.default_rng(0)  # noqa: NPY002
    return None, rng.random(), True


@pytest.mark.parametrize("draws", ["independent", "common"])
@pytest.mark.parametrize(
    "step",
    [
        "splits_its_stream",
        seeded_from_rng,
        unused_seed,
        lambda state, action, rng: (None, float(action == "safe"), True),
        lambda state, action, rng: (None, float(rng.random() < 0.01), True),
        lambda state, action, rng: (None, np.random.default_rng().random(), True),
        lambda state, action, rng: (None, copy.deepcopy(TEMPLATE)["rng"].rand(), True),
        lambda state, action, rng: (None, random.random() * np.random.random(), True),  # noqa: NPY002
    ],
)
def test_sound_simulators_are_left_alone(step, draws):
    source = simulator(step)
    result = xd.run(source, 300, strategy="uniform", draws=draws, rng=0)
    assert result.certificate.regret_bound is not None


def test_a_batch_may_seed_each_row_from_its_rng():
    def step(states, actions, rng):
        seeds = rng.integers(10**6, size=len(states)).tolist()
        return states, [random.Random(seed).random() for seed in seeds], True

    pairs = [("s", action) for action in range(8)]
    assert xd.run(simulator(step, batch_size=4, actions=pairs), 32, strategy="uniform", rng=0).samples == 32


def test_watching_changes_no_draw():
    source = simulator(lambda state, action, rng: (None, random.random() * np.random.random(), True))  # noqa: NPY002
    first, second = (xd.run(source, 1000, draws="independent", rng=0).counts for _ in range(2))
    assert first.fingerprint == second.fingerprint


def test_a_state_that_only_loops_is_pointed_out():
    def step(state, action, rng):
        return ("done", 0, False) if state == "done" else ("done", rng.random(), False)

    source = simulator(step, actions=[("s", "a"), ("s", "b"), ("done", "a")], start="s")
    with pytest.warns(UserWarning, match="'done' stays there"):
        result = xd.run(source, 300, rng=0)
    assert "--terminal" in result.counts.problem.assumptions[-1]


def lake(change=None, **options):
    gym = pytest.importorskip("gymnasium")

    class Changed(gym.Wrapper):
        last, steps = None, 0

        def reset(self, **given):
            self.last = None
            return super().reset(**given)

        def step(self, action):
            self.steps += 1
            if change == "sticky" and self.last is not None and self.np_random.random() < 0.5:
                action = self.last
            self.last = action
            return super().step(action)

    env = Changed(gym.make("FrozenLake-v1", **options))
    return xd.from_gymnasium(env, live=True, discount=0.9, reward_range=(0, 1))


@pytest.mark.parametrize(
    ("is_slippery", "options"),
    [(False, {"budget": 3000}), (False, {"budget": 10**5, "epsilon": 0.2}), (True, {"budget": 40_000})],
)
def test_set_states_that_real_episodes_contradict_are_refused(is_slippery, options):
    source = lake("sticky", is_slippery=is_slippery)
    with pytest.raises(xd.InputError, match="does not give the steps of real episodes"):
        xd.run(source, **options, rng=0, store="run.db")
    stored = xd.read_store("run.db")
    assert source.env.steps == stored.samples <= options["budget"]
    assert "does not say all that matters" in stored.violations[0]


def test_a_state_that_is_set_under_another_label_is_refused():
    gym = pytest.importorskip("gymnasium")
    env = gym.make("FrozenLake-v1", is_slippery=False)
    env = gym.wrappers.TransformObservation(env, lambda s: {1: 4, 4: 1}.get(s, s), env.observation_space)
    problem = xd.from_gymnasium(env, live=True, discount=0.9).problem
    with pytest.raises(xd.InputError, match="does not give the steps of real episodes"):
        xd.run(xd.GymSimulator(problem, env, set_state=lambda core, s: setattr(core, "s", s)), 4000, rng=0)


def test_collect_gives_no_guarantee_from_set_states_that_leave_a_memory_out():
    source = lake("sticky", is_slippery=False)
    plan = xd.allocate(source.problem, 200, strategy="uniform")
    counts = xd.collect(source, plan, rng=0)
    assert "Changed.last" in xd.certify(counts).withheld[0]
    assert xd.certify(counts, assume_markov=True).regret_bound is not None

    class Counting(pytest.importorskip("gymnasium").Wrapper):
        steps = 0

        def step(self, action):
            self.steps, self.shown = self.steps + 1, action
            return super().step(action)

    counting = xd.GymSimulator(source.problem, Counting(source.env.env))
    assert xd.collect(counting, plan, rng=0).violations == ()


def test_episodes_that_remember_give_no_guarantee():
    result = xd.run(lake("sticky", is_slippery=False), 8000, strategy="behavior", rng=0)
    assert "does not say all that matters" in result.certificate.withheld[0]


@pytest.mark.parametrize("options", [{}, {"rounds": 2}, {"strategy": "uniform"}])
def test_the_episodes_of_a_sound_wrapper_are_part_of_the_budget(options):
    source = lake()
    result = xd.run(source, 3000, draws="common", rng=0, store="run.db", **options)
    assert source.env.steps == result.samples == 3000
    assert len(result.counts.coupled[0].unit) == 2700
    assert result.certificate.regret_bound is not None
    assert xd.run(source, 3000, store="run.db", **options).counts.fingerprint == result.counts.fingerprint


@pytest.mark.parametrize("sab", [True, False])
def test_blackjack_is_markov_only_without_naturals(sab):
    pytest.importorskip("gymnasium")
    declared = {"discount": 1, "reward_range": (-1, 1), "return_range": (-1, 1)}
    game = xd.from_gymnasium("Blackjack-v1", live=True, env_options={"sab": sab}, **declared)
    assert bool(xd.run(game, 300, strategy="behavior", rng=0).counts.violations) == sab


def test_rollouts_are_checked_too():
    def task(step):
        return xd.feature_task(
            step, "polynomial:1", states=[0.0, 1.0], actions=[0], discount=0.5, reward_range=(0, 1)
        )

    with pytest.raises(xd.InputError, match="alike in every call"):
        xd.fit_values(
            task(lambda state, action, rng: (state, random.Random(1).random(), False)), 100, horizon=2
        )
    tape = itertools.cycle(np.random.default_rng(0).random(60).tolist())
    fit = xd.fit_values(task(lambda state, action, rng: (state, next(tape), False)), 400, horizon=2, rng=0)
    with pytest.raises(xd.InputError, match="repeats itself"):
        fit.error_bound()


def test_a_deterministic_simulator_is_certified_with_a_note():
    result = xd.run(
        simulator(lambda state, action, rng: (None, float(action == "safe"), True)), 999, epsilon=0.1
    )
    assert result.certificate.certified
    assert "source is deterministic" in " ".join(str(result).split())
    exported = xd.read_log(result.counts.to_frame(), result.counts.problem.replace(assumptions=()))
    assert any("seeds itself alike" in each for each in xd.certify(exported).assumptions)


def test_the_replays_of_an_unfinished_round_are_found_in_its_store():
    tape = iter([*np.tile(np.random.default_rng(0).random(40), 2).tolist(), np.nan])
    with pytest.raises(xd.InputError, match="finite"):
        source = simulator(lambda state, action, rng: (None, next(tape), True))
        xd.run(source, 400, strategy="uniform", draws="independent", store="run.db")
    assert "repeats itself" in xd.read_store("run.db").violations[0]


def _one_choice(step, **options):
    actions = [("s", "safe"), ("s", "risky")]
    return xd.load(step, actions=actions, discount=0.9, reward_range=(0, 1), start="s", **options)


def test_a_seed_that_is_set_after_a_long_preparation_is_asked_about():
    def step(state, action, rng):
        for k in range(2000):
            abs(k)
        return None, np.random.default_rng(3).random(), True

    with pytest.raises(xd.InputError, match="seeds a generator of its own alike"):
        xd.run(_one_choice(step), budget=100, rng=0)


def test_another_program_whose_outcomes_never_vary_is_asked_about():
    def step(state, action, rng, seed="1"):
        printed = subprocess.run(f"echo {seed}", shell=True, capture_output=True, check=True).stdout
        return None, int(printed) % 100 / 100, True

    def seeded(state, action, rng):
        return step(state, action, rng, rng.integers(2**32))

    options = {"budget": 40, "draws": "independent", "rng": 0}
    with pytest.raises(xd.InputError, match=r"runs another program.*--allow-fixed-seeds"):
        xd.run(_one_choice(step), **options)
    for simulator in _one_choice(step, allow_fixed_seeds=True), _one_choice(seeded):
        assert xd.run(simulator, **options).certificate.regret_bound is not None


@pytest.mark.skipif(sys.platform == "win32", reason="loads the C library as POSIX does")
@pytest.mark.parametrize("draws", ["independent", "stratified"])
def test_a_compiled_library_whose_outcomes_never_vary_is_asked_about(draws):
    class Engine:
        def __init__(self):
            self.library = ctypes.CDLL(None)

        def noise(self, seed):
            self.library.srand(seed)
            return self.library.rand() % 100 / 100

    engine, options = Engine(), {"budget": 400, "draws": draws, "strategy": "uniform", "rng": 0}
    fixed = lucky(lambda: engine.noise(8))
    with pytest.raises(xd.InputError, match=r"calls compiled code \(through ctypes\).*--allow-fixed-seeds"):
        xd.run(_one_choice(fixed), **options, store="run.db")
    assert xd.read_store("run.db").violations
    assert xd.run(_one_choice(fixed, allow_fixed_seeds=True), **options).samples == 400

    def rarely(state, action, rng):
        return None, float(engine.noise(int(rng.integers(2**31))) > 1), True

    assert xd.run(_one_choice(rarely), **options).counts.violations == ()


def test_an_extension_module_is_asked_about_unless_a_known_library_calls_it():
    from pyarrow.lib import cpu_count

    with pytest.raises(xd.InputError, match=r"calls compiled code \(pyarrow.lib\)"):
        xd.run(_one_choice(lucky(lambda: cpu_count())), 100, rng=0)
    labels = pd.Series(["a", "b"], dtype="string[pyarrow]")
    assert xd.run(_one_choice(lucky(lambda: labels.str.len().sum())), 100, rng=0).samples == 100


def test_compiled_code_is_not_asked_about_where_only_the_first_pairs_are_deterministic():
    from pyarrow.lib import cpu_count

    def step(state, action, rng):
        cpu_count()
        return None, 0.5 if action == "safe" else rng.random(), True

    options = {"budget": 200, "draws": "independent", "strategy": "uniform", "rng": 0}
    assert xd.run(_one_choice(step), **options).counts.violations == ()
    ignoring = lucky(lambda: cpu_count())
    with pytest.raises(xd.InputError, match="calls compiled code"):
        xd.run(_one_choice(lambda state, action, rng: ignoring(state, action, rng)), **options)


@pytest.mark.parametrize("is_global", [True, False])
def test_nor_is_it_where_the_later_pairs_draw_from_another_generator(is_global):
    from pyarrow.lib import cpu_count

    noise = np.random.random if is_global else np.random.default_rng(0).random
    exact = numba.njit(lambda: 0.5)

    def step(state, action, rng):
        cpu_count()
        return None, exact() if action == "safe" else noise(), True

    options = {"budget": 200, "draws": "independent", "strategy": "uniform", "rng": 0}
    assert xd.run(_one_choice(step), **options).counts.violations == ()


def test_a_kernel_is_asked_about_only_if_it_draws():
    @numba.njit
    def noise():
        np.random.seed(3)  # noqa: NPY002
        return np.random.random()  # noqa: NPY002

    with pytest.raises(xd.InputError, match=r"calls compiled code \(noise\)"):
        xd.run(_one_choice(lucky(noise)), 100, rng=0)
    exact = lucky(numba.njit(lambda: 0.1))
    assert xd.run(_one_choice(exact), 999, epsilon=0.5, rng=0).certificate.regret_bound is not None


def test_a_generator_that_starts_afresh_is_noticed_in_short_rounds_of_rare_outcomes():
    def extended():
        numbers = iter(np.random.default_rng(0).random(2000).tolist())

        def step(state, action, rng):
            return None, float(next(numbers) < 0.2), True

        return _one_choice(step)

    options = {"draws": "independent", "store": "run.db", "rng": 0}
    assert xd.run(extended(), budget=200, **options).counts.violations == ()
    assert "repeats itself" in xd.run(extended(), budget=400, **options).counts.violations[0]


def test_two_collections_that_copy_each_other_give_no_guarantee():
    def collected(seed, hidden_seed):
        numbers = iter(np.random.default_rng(hidden_seed).random(200).tolist())
        source = _one_choice(lambda state, action, rng: (None, next(numbers), True))
        return xd.collect(source, xd.allocate(source.problem, 200, strategy="uniform"), rng=seed)

    assert "exact copies" in xd.certify(collected(1, 0) + collected(2, 0)).withheld[0]
    assert xd.certify(collected(1, 0) + collected(2, 1)).withheld == ()
