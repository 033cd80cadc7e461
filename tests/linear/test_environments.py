"""Gymnasium environments with continuous states."""

import numpy as np
import pytest

from expdesign import InputError, feature_task, fit_policy, fit_values

gymnasium = pytest.importorskip("gymnasium")

BOX = [(-1.2, 1.2), (-1, 1), (-0.1, 0.1), (-1, 1)]


class Counted(gymnasium.Wrapper):
    steps = 0

    def step(self, action):
        self.steps += 1
        state, reward, *rest = self.env.step(action)
        return state, 2 * reward, *rest


def test_every_step_goes_through_the_wrappers_and_is_charged():
    env = Counted(gymnasium.make("CartPole-v1"))
    task = feature_task(env, "aggregation:2", box=BOX, discount=0.95)
    fit = fit_policy(task, 6000, iterations=2, horizon=60, rng=0)
    assert 6000 - 60 < env.steps == fit.calls <= 6000
    # A pole that falls at once pays too, however often it has fallen before.
    fallen = feature_task(env, "polynomial:0", states=[[0, 0, 1, 0]], discount=0.95)
    assert fit_values(fallen, 300, rng=0).values == pytest.approx([2, 2])


def test_a_step_from_a_set_state_follows_the_equations_of_motion():
    task = feature_task("gym:MountainCar-v0", "polynomial:1", discount=0.9)
    assert np.ptp(task.candidates.states, axis=0) == pytest.approx([1.8, 0.14])
    speed = 0.01 + 0.001 - 0.0025 * np.cos(3 * -0.3)
    assert task.step([-0.3, 0.01], 2, np.random.default_rng(0))[0] == pytest.approx([-0.3 + speed, speed])


def test_continuous_actions_must_be_listed():
    options = {"box": [(-3, 3), (-8, 8)], "discount": 0.9}
    with pytest.raises(InputError, match="no finite set of actions"):
        feature_task("gym:Pendulum-v1", "polynomial:2", **options)
    task = feature_task("gym:Pendulum-v1", "polynomial:2", actions="-2,2", **options)
    cost = [angle**2 + 0.1 * speed**2 + 0.004 for angle, speed in task.candidates.states]
    assert fit_values(task, 100, horizon=1).values == pytest.approx(-np.array(cost), abs=1e-6)


def test_a_state_that_is_only_a_copy_is_refused():
    class Hidden(gymnasium.Env):
        observation_space, action_space = gymnasium.spaces.Box(0, 9, (1,)), gymnasium.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            self.position = self.state = np.zeros(1)
            return self.state, {}

        def step(self, action):
            self.position = self.state = self.position + action
            return self.state, 0.0, False, False, {}

    with pytest.raises(InputError, match="cannot be set"):
        fit_values(feature_task(Hidden(), "polynomial:1", discount=0.5), 1000)


@pytest.mark.parametrize(("box", "message"), [(None, "--box LOW HIGH"), (BOX[:2], "has 4 numbers, not 2")])
def test_an_unbounded_state_needs_a_box_that_fits(box, message):
    with pytest.raises(InputError, match=message):
        feature_task("gym:CartPole-v1", "polynomial:1", box=box, discount=0.9)
