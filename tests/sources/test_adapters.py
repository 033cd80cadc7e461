"""Models and data as other libraries hold them."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from quantecon.markov import DiscreteDP, MarkovChain, random_discrete_dp
from scipy import sparse

import expdesign as xd
from expdesign import InputError, load

CHAIN = np.array([[0.7, 0.2, 0.1], [0.0, 0.6, 0.4], [0.0, 0.0, 1.0]])
PAID = np.array([1.0, 0.5, 0.0])
WORTH = np.linalg.solve(np.eye(3) - 0.9 * CHAIN, PAID)


@pytest.mark.parametrize("form", [{}, {"sa_pair": True}, {"sparse": True}])
def test_quantecon(form, tmp_path):
    peer = random_discrete_dp(4, 4, 0.9, k=2, random_state=0, **form)
    assert load(peer).solve().values == pytest.approx(peer.solve().v)
    if form:
        pairs = {"s_indices": peer.s_indices, "a_indices": peer.a_indices}
        assert xd.from_arrays(peer.Q, peer.R, discount=0.9, **pairs).solve().values == pytest.approx(
            peer.solve().v
        )
        with pytest.raises(InputError, match="s_indices"):
            xd.from_arrays(peer.Q, peer.R)
    if form.get("sa_pair"):
        np.savez(tmp_path / "m.npz", Q=peer.Q, R=peer.R, beta=0.9, **pairs)
        assert load(tmp_path / "m.npz").solve().values == pytest.approx(peer.solve().v)


def test_pymdptoolbox_and_sparse_rewards():
    rng = np.random.default_rng(0)
    chances, paid = rng.dirichlet(np.ones(3), (2, 3)), rng.random((2, 3, 3))
    means = (chances * paid).sum(axis=2)
    expected = DiscreteDP(means.T, chances.swapaxes(0, 1), 0.9).solve().v
    matrices = np.empty(2, object)
    matrices[:] = [sparse.csr_matrix(each) for each in chances]
    for source in (
        SimpleNamespace(P=tuple(chances), R=tuple(means), S=3, A=2, discount=0.9),
        (chances, means.T),
        (matrices, [sparse.csr_matrix(each) for each in paid]),
        (list(matrices), sparse.csr_array(means.T)),
        {"P": chances, "R": paid},
    ):
        assert load(source, discount=0.9).solve().values == pytest.approx(expected)
    assert load({"P": chances, "C": -paid}, discount=0.9).solve().values == pytest.approx(-expected)


def test_square_matrices_in_memory():
    names = ["well", "ill", "dead"]
    frame = pd.DataFrame(CHAIN, names, names)[names[::-1]]
    paid = dict(zip(names[::-1], PAID[::-1], strict=True))
    for source, rewards in [
        (CHAIN, PAID),
        (MarkovChain(CHAIN), PAID),
        (frame, paid),
        ({"wait": frame}, paid),
    ]:
        assert load(source, rewards=rewards, discount=0.9).solve().values == pytest.approx(WORTH)
    model = load({"wait": CHAIN, "stay": np.eye(3)}, rewards={"wait": PAID, "stay": 0 * PAID}, discount=0.9)
    assert model.solve().values == pytest.approx(WORTH)


@pytest.mark.parametrize(
    "lines",
    [
        [",S,i,R,reward,remark", "S,.7,.2,.1,1,checked", "I,0,.6,.4,.5,", "R,0,0,1,0,"],
        ["Yearly transitions", "from;A;S;dead;Reward", "S;0,2;0,7;0,1;1", "", "A;0,6;;0,4;0,5"],
        ["state,action,cost,p_S,p_I,p_dead", "S,x,-1,.7,.2,.1", "S,y,0,1,0,0", "I,x,-.5,0,.6,.4"],
    ],
)
def test_matrices_in_files(write, lines):
    model = load(write("matrix.csv", *lines), discount=0.9, start="S")
    assert model.problem.sign * model.solve().value == pytest.approx(WORTH[0])


def test_a_matrix_takes_its_rewards_from_a_second_table(write):
    matrix = write("matrix.csv", ",1,2,3", "1,.7,.2,.1", "2,0,.6,.4", "3,0,0,1")
    rewards = write("rewards.csv", "state,reward", "1,1", "2,.5", "3,0")
    assert load(matrix, rewards=rewards, discount=0.9, start=1).solve().value == pytest.approx(WORTH[0])
    with pytest.raises(InputError, match="row for '3' but no column"):
        load(write("slip.csv", ",1,2,33", "1,.7,.2,.1", "2,0,.6,.4", "3,0,0,1"), rewards=rewards)


def test_prism(write):
    path = write(
        "m.tra",
        "# Transitions (MDP)",
        "3 4 6",
        "0 0 1 0.6 go",
        "0 0 2 0.4 go",
        "0 1 0 0.5 go",
        "0 1 2 0.5 go",
        "1 0 1 1",
        "2 0 2 1 done",
    )
    write("m.lab", '0="init" 1="deadlock" 2="goal"', "0: 0", "1: 2")
    with pytest.raises(InputError, match=r"m.srew.*'goal'"):
        load(path)
    assert load(path, rewards="goal", discount=1).solve().value == pytest.approx(0.6)
    write("m.srew", '# Reward structure "time"', "3 1", "0 1")
    write("m.trew", "3 4 1", "0 0 2 10")
    assert load(path, discount=1).solve().value == pytest.approx(5)
    solution = load(path, discount=1, minimize=True, terminal="goal").solve()
    assert (solution.value, solution.policy.to_dict()) == (pytest.approx(2), {0: "go_1"})
    chain = write("c.tra", "2 3", "0 0 0.75", "0 1 0.25", "1 1 1")
    assert load(chain, rewards=write("t.srew", "2 1", "0 2"), discount=1).solve().value == pytest.approx(8)


@pytest.mark.parametrize("as_dict", [False, True])
def test_minari_keeps_one_array_for_each_component(as_dict):
    parts = (np.array([12, 17, 26]), np.array([6, 6, 6]), np.array([0, 0, 0]))
    episode = SimpleNamespace(
        observations=dict(zip("abc", parts, strict=True)) if as_dict else parts,
        actions=np.array([1, 1]),
        rewards=np.array([0.0, -1.0]),
        terminations=np.array([False, True]),
    )
    dataset = SimpleNamespace(iterate_episodes=lambda: iter([episode] * 2))
    for counts in (xd.from_episodes([episode] * 2), load([episode] * 2), load(dataset)):
        assert (list(counts.problem.states), counts.n.tolist()) == ([(12, 6, 0), (17, 6, 0)], [2, 2])


def test_d4rl(tmp_path):
    arrays = {
        "observations": np.array([[0], [1], [0], [0], [1], [0], [1]], np.float32),
        "actions": np.zeros(7, np.int64),
        "rewards": np.arange(7.0),
        "terminals": np.array([0, 1, 0, 0, 0, 0, 0], np.bool_),
        "timeouts": np.array([0, 0, 0, 0, 1, 0, 0], np.bool_),
    }
    np.savez(tmp_path / "data.npz", **arrays)
    expected = [[0, 2, 0], [0, 0, 1], [0, 3, 1], [0, 5, 1], [1, 1, None]]
    for source in (arrays | {"metadata/algorithm": "sac"}, tmp_path / "data.npz"):
        counts = load(source)
        assert counts.to_frame()[["state", "reward", "next_state"]].to_numpy().tolist() == expected
        assert counts.problem.start.tolist() == [1, 0]
    assert load(arrays | {"next_observations": np.array([1, 0, 0, 1, 1, 1, 0])}).samples == 7
    ends_at_the_limit = arrays | {"terminals": arrays["terminals"] | arrays["timeouts"]}
    assert load(ends_at_the_limit).fingerprint == load(arrays).fingerprint
