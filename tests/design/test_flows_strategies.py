"""`designed-behavior` and `explorer`, as users run them."""

import dataclasses

import numpy as np
import pytest
from helpers import counts_of, mdp_of, random_mdp

import expdesign as xd
from expdesign.design.tuning import Tuning

PLANNED = ["designed-behavior", "explorer"]


def lock(size):
    return xd.load("lock", env_options={"size": size})


def chance(plan, state, action):
    return plan.policy.probabilities[plan.problem.pair(state, action)]


@pytest.mark.parametrize("strategy", PLANNED)
def test_a_lock_opens_that_random_logging_cannot(strategy):
    mdp = lock(25)
    assert xd.run(mdp, 6000, strategy=strategy, rng=0).true_regret == 0
    assert xd.run(mdp, 60_000, strategy="behavior", rng=0).true_regret > 0


@pytest.mark.parametrize("strategy", PLANNED)
def test_rounds_are_whole_episodes_and_spend_the_budget(strategy):
    result = xd.run(lock(5), 3000, strategy=strategy, episode_length=30, rng=0)
    sizes = np.diff([0, *(done.samples for done in result.history)])
    assert sizes.sum() == 3000
    assert sizes[0] == 30 and (sizes % 30 == 0).all() and sizes.max() > 300


@pytest.mark.parametrize("strategy", PLANNED)
def test_the_plan_heads_for_a_state_never_acted_from(strategy):
    rows = [
        ("home", "stay", "home", 200, 1.0),
        ("home", "out", "new", 1, 0.0),
        ("home", "out", "home", 199, 0.0),
    ]
    counts = counts_of(rows, unseen=[("new", "x"), ("new", "y")], discount=0.9, start="home")
    plan = xd.allocate(counts, 200, strategy=strategy)
    assert chance(plan, "home", "out") > 0.9
    assert min(chance(plan, "new", "x"), chance(plan, "new", "y")) > 0.1
    assert list(plan.to_frame()) == ["state", "action", "probability"]


@pytest.mark.parametrize("strategy", PLANNED)
def test_costs_and_barred_pairs_are_honoured(strategy):
    rows = [("s", action, "s", 0.5, reward) for action in "xyz" for reward in (0.0, 1.0)]
    mdp = mdp_of(rows, discount=0.9, costs=np.array([1.0, 25.0, 1.0]), caps=np.array([np.inf, np.inf, 0]))
    counts = xd.run(mdp, 50_000, strategy=strategy, rng=0).counts
    assert 50_000 - 25 <= counts.cost <= 50_000
    assert counts.n[0] > 2 * counts.n[1] > 0 == counts.n[2]


@pytest.mark.parametrize("strategy", PLANNED)
def test_a_log_without_a_start_and_with_open_states(strategy, tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("state,action,reward,next_state,count\na,x,0,a,40\na,y,0,b,40\nb,x,1,a,39\nb,y,0,c,1\n")
    counts = xd.read_log(path, discount=0.9, actions="logged")
    assert counts.problem.start is None and not counts.problem.closed
    plan = xd.allocate(counts, 40, strategy=strategy)
    assert chance(plan, "b", "y") > 0.5
    assert set(plan.to_frame()["state"]) == {"a", "b"}


def test_rescaling_the_rewards_changes_no_plan():
    mdp = random_mdp(3, discount=0.9, start=0)
    counts = xd.run(mdp, 500, strategy="behavior", rng=0).counts
    low, high = mdp.problem.reward_range
    outcomes = counts.outcomes._replace(reward=counts.outcomes.reward * 1024)
    scaled = xd.Counts(mdp.problem.replace(reward_range=(1024 * low, 1024 * high)), outcomes)
    design = xd.get_strategy("designed-behavior").design
    first, second = (design(data.problem, data, 200, np.random.default_rng(0)) for data in (counts, scaled))
    assert first.policy.probabilities == pytest.approx(second.policy.probabilities, abs=1e-6)


def test_an_epsilon_makes_the_design_work_toward_the_guarantee():
    mdp = xd.load("riverswim", return_range="none")
    aimed, other = (
        xd.run(mdp, 1e6, epsilon=600, strategy="designed-behavior", flow_objective=objective, rng=0)
        for objective in (None, "variance-weighted")
    )
    assert aimed.certificate.certified
    assert 2 * aimed.counts.samples < other.counts.samples


def test_a_gymnasium_environment_is_only_reset_and_stepped():
    gymnasium = pytest.importorskip("gymnasium")

    class Corridor(gymnasium.Env):
        """The action that matches the place's parity advances, and the other goes back."""

        observation_space, action_space = gymnasium.spaces.Discrete(15), gymnasium.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            self._place = 0
            return 0, {}

        def step(self, action):
            self._place = self._place + 1 if action == self._place % 2 else 0
            done = self._place == 15
            return self._place % 15, float(done), done, False, {}

    source = xd.from_gymnasium(Corridor(), discount=0.95, live=True, reward_range=(0, 1))
    policy = xd.run(source, 3000, strategy="designed-behavior", rng=0).policy
    assert policy.to_dict() == {place: place % 2 for place in range(15)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"flow_objective": "best"}, "flow objective must be"),
        ({"flow_objective": xd.Objective.maximin(3)}, "3 weights for 8 pairs"),
        ({"flow_objective": "maximin", "solver": "direct"}, "takes only sums"),
        ({"episode_length": 0}, "episode length"),
        ({"return_floor": 1.5}, "return floor must be at most 1"),
        ({"return_floor": 0.9, "behavior": "logged"}, "needs the log"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(xd.InputError, match=message):
        xd.run(lock(4), 300, strategy=xd.get_strategy("designed-behavior", **options), rng=0)


def test_a_generous_time_limit_does_not_swallow_the_budget_in_one_round():
    result = xd.run(lock(15), 20_000, strategy="designed-behavior", episode_length=10**9, rng=0)
    assert result.history[0].samples == 100
    assert result.true_regret == 0


def test_pairs_known_exactly_are_not_sought():
    rows = [("s", action, "s", 0.5, reward) for action in "xy" for reward in (0.0, 1.0)]
    mdp = mdp_of(rows, discount=0.9)
    exact = mdp.to_frame().query("action == 'x'")
    known = mdp.replace(knowledge=xd.Knowledge.from_labels(mdp.problem, exact=exact))
    assert xd.run(known, 2000, strategy="designed-behavior", rng=0).counts.n[0] < 20


@pytest.mark.parametrize("strategy", [*PLANNED, "behavior"])
def test_a_cap_that_a_walk_could_pass_is_refused(strategy):
    rows = [("s", action, "s", 1.0, 0.0) for action in "xy"]
    mdp = mdp_of(rows, discount=0.9, costs=np.array([1.0, 3.0]), caps=np.array([np.inf, 200]))
    with pytest.raises(xd.InputError, match=r"action 'y' has a max of 200.*at most 600"):
        xd.run(mdp, 603, strategy=strategy, rng=0)
    assert 0 < xd.run(mdp, 600, strategy=strategy, rng=0).counts.n[1] <= 200


def test_a_policy_that_takes_a_barred_pair_is_refused():
    mdp = mdp_of([("s", a, "s", 1.0, 0.0) for a in "xy"], discount=0.9, caps=np.array([np.inf, 0]))
    with pytest.raises(xd.InputError, match="action 'y' is at its max of 0"):
        xd.run(mdp, 10, strategy="behavior")


@pytest.mark.parametrize("strategy", PLANNED)
def test_a_pair_known_exactly_is_still_the_way_to_others(strategy):
    rows = [("a", "stay", "a", 1.0, 0.0), ("a", "go", "b", 1.0, 0.0), ("b", "x", "a", 1.0, 1.0)]
    known = {"state": ["a"], "action": ["go"], "next_state": ["b"], "probability": [1], "reward": [0]}
    mdp = xd.load(mdp_of(rows, discount=0.9, start="a"), known=known)
    assert xd.run(mdp, 1000, strategy=strategy, rng=0).counts.n[2] > 100


def test_thin_data_go_first_to_what_the_best_policy_may_use():
    rows = [("home", "left", "bad", 2, -10.0), ("home", "right", "good", 2, 1.0)]
    rows += [(state, action, "home", 1, 0.0) for state in ("bad", "good") for action in "xy"]
    counts = counts_of(rows, discount=0.9, start="home")
    assert chance(xd.allocate(counts, 20, strategy="designed-behavior"), "home", "right") > 0.55


def test_a_study_can_vary_the_constants_of_the_episode_designs():
    mdp = random_mdp(0, discount=0.9, start=0)
    counts = xd.run(mdp, 300, strategy="uniform", rng=0).counts
    aimless = dataclasses.replace(xd.get_strategy("explorer"), tuning=Tuning(wander=1.0, episode_pace=2.0))
    chances = xd.allocate(counts, 500, strategy=aimless).policy.probabilities
    assert chances == pytest.approx(xd.Policy.from_weights(mdp.problem, 1 / (1 + counts.n)).probabilities)
    assert aimless.pace(counts) == 600
