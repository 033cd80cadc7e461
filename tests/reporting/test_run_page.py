import numpy as np
from helpers import random_mdp
from matplotlib.figure import Figure

import expdesign as xd
from expdesign.reporting.policies import PolicyGrid

MODEL = random_mdp(3, discount=0.5, start=0, name="<b>small</b>")


def test_a_certified_run_shows_its_bound_by_round(tmp_path):
    result = xd.run(MODEL, epsilon=0.2, strategy="uniform", rng=0)
    page = result.page()
    assert page.answer.startswith("Certified")
    assert list(page.assumptions) == list(result.certificate.assumptions)
    drawn = result.plot_rounds(ax=Figure().subplots()).lines[0].get_xydata()
    rounds = result.to_frame()
    assert drawn[:-1].tolist() == rounds[["samples", "regret_bound"]].to_numpy()[:-1].tolist()
    assert "<b>small" not in result.report(tmp_path / "run.html").read_text(encoding="utf-8")


def test_a_run_to_a_budget_has_its_earlier_rounds_judged_as_shorter_runs_would_be():
    result = xd.run(MODEL, 3000, rng=0)
    rounds = next(table.frame for table in result.page().tables if table.name == "rounds")
    middle = rounds.iloc[len(rounds) // 2]
    shorter = xd.certify(result.history[int(middle["round"]) - 1].counts)
    assert middle["regret_bound"] == shorter.regret_bound
    assert middle["true_regret"] == MODEL.regret(shorter.policy)
    assert len(rounds) > 3
    assert (rounds["regret_bound"] >= rounds["true_regret"]).all()


def test_a_thin_run_promises_nothing_and_shows_its_unseen_pairs():
    result = xd.run(MODEL, 7, epsilon=0.01, strategy="uniform", rng=0)
    assert result.page().answer.startswith("Not certified at a regret of 0.01. Do not rely")
    image = result.plot_samples(ax=Figure().subplots()).images[0]
    assert np.count_nonzero(image.get_array().compressed() < image.norm.vmin) == 18 - 7


def test_a_run_without_samples_still_has_a_page():
    assert "Do not rely on this policy yet: with no samples" in xd.run(MODEL, 0).page().to_html()


def test_help_on_a_result_describes_its_figures():
    assert "collect_first" in xd.BudgetPlan.__doc__ and "near_best" in xd.ValueOfInformation.__doc__
    assert xd.RunResult.__doc__.count("Attributes") == xd.Certificate.__doc__.count("Attributes") == 1


def grid_of(certificate):
    return next(part for part in certificate.page().parts if isinstance(part, PolicyGrid))


def one_step_counts(states, margins):
    """In each state, 'b' beats 'a' by its margin, on 400 samples each with a standard deviation of 1."""
    problem = xd.Problem.from_pairs([(s, a) for s in states for a in "ab"], discount=0.5)
    means = np.column_stack([np.zeros(len(states)), margins]).ravel()
    pairs = np.repeat(np.arange(len(means)), 2)
    rewards = means[pairs] + np.tile([-1, 1], len(means))
    return xd.Counts.from_rows(
        problem, pairs, np.full(len(pairs), len(states)), rewards, np.full(len(pairs), 200)
    )


def test_tuples_make_a_grid_that_marks_changes_and_close_choices():
    states = [(10, "<i>"), (9, "<i>"), (8, "<i>"), (10, "y"), (9, "y")]
    counts = one_step_counts(states, [1, 0.01, -1, -1, 1])
    certificate = xd.certify(counts, baseline=dict.fromkeys(states, "a"))
    (panel,) = grid_of(certificate).panels
    assert panel.header == ["8", "9", "10"]
    assert {label: [cell and cell[1:4] for cell in cells] for label, cells in panel.rows} == {
        "(x, <i>)": [("a", "", False), ("b", "a", True), ("b", "a", False)],
        "(x, y)": [None, ("b", "a", False), ("a", "", False)],
    }
    assert "<i>" not in certificate.page().to_html()


def test_bins_are_shown_in_their_order():
    states = ["[10, inf)", "[-inf, 2)", "[2, 10)"]
    certificate = xd.certify(one_step_counts(states, [1, -1, 1]))
    cells = [cell[:2] for cell in grid_of(certificate).cells]
    assert cells == [("under 2", "a"), ("2 to 10", "b"), ("10 and over", "b")]
    assert list(certificate.answers.policy.texts(80)) == ["  under 2: a; 2 and over: b."]
    assert certificate.steps == 1  # Every episode ends at once, so there is no figure a step.


def test_a_grid_by_period_holds_the_whole_policy():
    result = xd.run(xd.load("inventory", periods=40), 3000, strategy="uniform", rng=0)
    shown = {}
    for panel in grid_of(result.certificate).panels:
        for state, cells in panel.rows:
            for heading, cell in zip(panel.header, cells, strict=True):
                first, _, last = heading.partition("-")
                shown |= {(t, state): cell.action for t in range(int(first), int(last or first) + 1)}
    rules = enumerate(result.policy.to_dict(text=True))
    assert shown == {(t, state): action for t, rule in rules for state, action in rule.items()}
