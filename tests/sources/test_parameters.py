"""Formulas, priors, models with parameters and tables of observations."""

import io
import math

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from scipy import stats

import expdesign as xd
from expdesign.model.parameters.formulas import Formula, Vector
from expdesign.sources.priors import prior

HEALTH = ROOT / "examples" / "health"
OPTIONS = {"periods": 20, "discount": "3.5%", "start": "mild"}


def table(text):
    return pd.read_csv(io.StringIO(text), dtype=str, sep="|")


def health(**fields):
    return xd.load(HEALTH / "model.csv", **{"parameters": HEALTH / "parameters.csv", **OPTIONS, **fields})


def machine(breaks="p", reward="1", parameters=None, **fields):
    model = table(
        "state|action|next_state|probability|reward\n"
        f"up|run|down|{breaks}|{reward}\nup|run|up|C|{reward}\nup|stop|end|1|3\n"
    )
    return xd.load(model, parameters=parameters or {"p": ("beta(1, 9)", 1)}, **{"discount": 0.9, **fields})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-2^2 + 2 * 3^2", 14),
        ("1 - EXP(-lambda * 2)", 1 - math.exp(-1)),
        ("expit(logit(0.2) + log(4))", 0.5),
        ("max(1, min(5, 3), 2) + 7 % 4 + 7 // 4", 7),
        ("10 if 0 < lambda <= 0.5 and not lambda == 1 else 20", 10),
        ("d[0] + d[high] + d.high + d['low'] + sum(d[1:])", 2.75),
        ("[5, 6, 7][2 * lambda]", 6),
        ("p.sick * 2", 0.2),
    ],
)
def test_formulas_are_ordinary_arithmetic(text, expected):
    values = {"lambda_": 0.5, "d": Vector([0.25, 0.75], ["low", "high"]), "p.sick": 0.1}
    assert Formula(text).number(values) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("open('made.txt', 'w')", "'open' is not a function"),
        ("p.real.imag", "is not a parameter"),
        ("[p for p in [1]]", "neither a number nor a formula"),
        ("'text'", "not arithmetic"),
        ("P", "Did you mean 'p'"),
        ("0,5 * p", "write decimals with a point"),
        ("p +", "neither a number nor a formula"),
        ("9^9^9^9", r"is inf, which is outside \[0, 1\]"),
        ("-" * 400 + "p", "nested more than"),
        ("p+" * 20_000 + "p", "more than the limit"),
        ("p * period", "--periods"),
        ("beta(1, 2)", "belongs in the table of parameters"),
    ],
    ids=lambda value: value[:20],
)
def test_a_cell_that_is_no_arithmetic_is_refused_at_its_place(text, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(xd.InputError, match=f"row \\d+: the probability.*{cause}"):
        machine(text)
    assert not list(tmp_path.iterdir())


def test_a_probability_outside_the_unit_interval_names_its_cell_and_parameters():
    with pytest.raises(
        xd.InputError, match=r"row \d: the probability 'risk' is 1\.\d+.* p = 0\.\d+.*ratio = 1.8"
    ):
        machine("risk", parameters={"p": "beta(2, 2)", "ratio": 1.8, "risk": "ratio * p"})
    with pytest.raises(xd.InputError, match=r"line \d+: the probability '3.5 \* death' is .*period = 40"):
        health(periods=60)


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"p": "q", "q": "2 * p"}, "in a circle"),
        ({"p": ("0.1", 5)}, "has a cost but no prior"),
        ({"p": "beta(0, 1)"}, "must be above 0"),
        ({"p": "beta(1)"}, r"write beta\(a, b\)"),
        ({"p": "beta(mean=0.1, se=0.5)"}, "standard error below 0.3"),
        ({"q": "beta(1, 1)", "p": "beta(q, 1)"}, "q varies"),
        ({"p": "0.1", "C": "2"}, "needs another name"),
        ({"p": "0.1", "my rate": "2"}, "cannot be used in formulas"),
        ({"p": ("beta(1, 1)", -1)}, "is not above 0"),
        ({"p": "dirichlet(1, 2)"}, "say which"),
    ],
)
def test_faults_of_the_parameters_name_their_cause(parameters, cause):
    with pytest.raises(xd.InputError, match=cause):
        machine(parameters=parameters)


FAMILIES = {
    "beta(3, 7)": stats.beta(3, 7),
    "beta(mean=0.3, se=sqrt(0.21 / 11))": stats.beta(3, 7),
    "gamma(20, 4)": stats.gamma(20, scale=0.25),
    "gamma(shape=4, scale=50, noise=300)": stats.gamma(4, scale=50),
    "gamma(mean=200, sd=100)": stats.gamma(4, scale=50),
    "normal(-3, 2, noise=6)": stats.norm(-3, 2),
    "lognormal(log(3), 0.5, n=5)": stats.lognorm(0.5, scale=3),
    "lognormal(mean=exp(0.5), se=sqrt((exp(1) - 1) * exp(1)), n=2)": stats.lognorm(1),
}


@pytest.mark.parametrize("text", FAMILIES)
def test_priors_have_the_quantiles_and_moments_of_scipy(text):
    belief, law = prior(text), FAMILIES[text]
    assert belief.expected[0] == pytest.approx(law.mean())
    assert np.ravel(belief.interval()) == pytest.approx(law.interval(0.95))
    moments = [law.expect(lambda x, d=d: ((belief.coordinates(x) - 0.1) / 2) ** d) for d in range(5)]
    assert belief.moments(np.array([0.1]), np.array([2.0]), 4)[:, 0] == pytest.approx(moments, rel=1e-5)


@pytest.mark.parametrize("text", [*FAMILIES, "dirichlet(0.01, 2, 5)"])
@pytest.mark.parametrize("n", [3, 5000])
def test_simulated_studies_keep_the_laws_of_total_mean_and_variance(text, n):
    belief = prior(text)
    first, second = np.split(stats.qmc.Sobol(2 * belief.size, seed=0).random(4096).T + 1e-10, 2)
    posterior = belief.updated(belief.study(belief.quantile(first), n, second), n)
    assert posterior.mean.mean(axis=1) == pytest.approx(
        belief.mean, abs=0.01 * np.sqrt(belief.variance).max()
    )
    spread = posterior.mean.var(axis=1) + posterior.variance.mean(axis=1)
    assert spread == pytest.approx(belief.variance, abs=0.02 * belief.variance.max())


def test_the_health_model_has_its_exact_value_at_the_means():
    model = health()
    assert model.solve().value == pytest.approx(125_643.52, abs=0.005)
    assert xd.load(model.to_frame(), **OPTIONS).solve().value == pytest.approx(125_643.52, abs=0.005)
    assert model.problem.to_frame()["cost"].tolist() == [800, 4000, 1000, 4500]


def test_fixed_parameters_give_a_plain_model_and_costs_keep_their_sign():
    plain = machine(parameters={"p": "5%"})
    assert plain.problem.parameters is None
    assert plain.solve().value == pytest.approx(1 / (1 - 0.9 * 0.95))
    assert machine(minimize=True).at(p=0.8).solve().value == pytest.approx(1 / (1 - 0.9 * 0.2))


def test_rows_may_hold_in_one_period():
    model = table(
        "period|state|action|next_state|probability|reward\n"
        "0|a|go|b|p|1\n1|a|go|b|p / 2|1\n|a|go|a|C|2\n|b|go|b|1|10\n"
    )
    found = xd.load(model, parameters={"p": "beta(2, 3)"}, start="a").solve().value
    assert found == pytest.approx(0.4 * (1 + 10) + 0.6 * (2 + 0.2 * 1 + 0.8 * 2))


def test_a_table_a_function_and_events_give_one_model():
    def transition(state, action, event):
        return ("end", 3, True) if action == "stop" else (event, 1, event == "down")

    def build(p):
        return machine(str(p), parameters={"unused": 0})

    pairs = [("up", "run"), ("up", "stop")]
    models = [
        machine(),
        xd.from_parameters(build, {"p": ("beta(1, 9)", 1)}),
        xd.from_events(transition, ["up", "down"], prior=[9, 1], actions=pairs, discount=0.9),
    ]
    assert [model.solve().value for model in models] == pytest.approx([1 / 0.19] * 3)
    assert models[2].at(event={"up": 0.5, "down": 0.5}).solve().value == pytest.approx(3)
    with pytest.raises(xd.InputError, match="event 'sideways'"):
        xd.from_events(transition, ["up", "sideways"], actions=pairs)


@pytest.mark.parametrize(
    ("breaks", "reward", "is_affine"),
    [
        ("p", "1", True),
        ("0.5 * (1 - p) / 2", "p", True),
        ("sum(d[:2])", "1", True),
        ("p * p", "1", False),
        ("p * d[0]", "1", False),
        ("(p + d[0]) / 2", "1", False),
        ("1 - exp(-p)", "1", False),
        ("0.1 if p < 0.5 else 0.2", "1", False),
        ("p", "x", False),
        ("[0.1, 0.2][floor(p)]", "1", False),
    ],
)
def test_a_model_counts_as_events_only_where_its_form_is_affine(breaks, reward, is_affine):
    parameters = {"p": "beta(1, 9)", "d": "dirichlet(1, 2, 3)", "x": "normal(1, 1)"}
    model = machine(breaks, reward, parameters)
    events = model.problem.parameters.events
    assert (events is not None) == is_affine
    if is_affine:
        theta = [[0.9, 0.1, 0], [1 / 6, 2 / 6, 3 / 6]][events.unit[0]]
        assert theta @ events.reward[:, 0, 0] == pytest.approx(model.rewards[0])
        assert theta @ events.probability[:, 0, 0] == pytest.approx(model.transitions.matrix()[0, 0])


EVERY_FAMILY = {
    "p": ("beta(1, 9)", 1),
    "d": ("dirichlet(low=1, high=3)", 1),
    "rate": ("gamma(2, 4)", 1),
    "x": ("normal(0, 2, noise=4)", 1),
}


@pytest.mark.parametrize(
    "tables",
    [
        ["parameter|observation|count\np|yes|2\np|0|1\nd|low|3\nrate|5|1\nrate|0|1\nx|3|2\nx|9|1\n"],
        ["p|d|rate|x|site\n1|low|5|3|A\n1|low|0|3|A\n0|low||9|B\n"],
        ["parameter|samples|events|mean\np|3|2|\nrate|2|5|\nx|3||5\n", "d\nlow\nlow\nlow\n"],
    ],
    ids=["long", "wide", "totals"],
)
@pytest.mark.parametrize("minimize", [False, True])
def test_observations_update_the_priors(tables, minimize, tmp_path):
    problem = machine(parameters=EVERY_FAMILY, minimize=minimize).problem
    counts = xd.read_log([*map(table, tables)], problem)
    for data in (counts, counts.as_rewards(), xd.read_log(xd.write_log(counts, tmp_path / "o.csv"), problem)):
        p, d, rate, x = data.problem.parameters.posterior(data.outcomes)
        assert [p.mean[0], d.mean[0], rate.mean[0], x.mean[0]] == pytest.approx(
            [3 / 13, 4 / 7, 7 / 6, 15 / 7]
        )
        assert x.sd == pytest.approx((1 / 4 + 3 / 16) ** -0.5)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("parameter|observation\np|1\np|0.5\n", "'0.5' is neither"),
        ("parameter|observation\nd|middle\n", "one of the events low, high"),
        ("parameter|observation\nrate|2.5\n", "noise="),
        ("parameter|observation\nq|1\n", "'q' is not one of those with a prior"),
        ("parameter|samples|events\np|3|4\n", "more than the samples"),
        ("state|action|reward|next_state\nup|run|1|up\n", "needs the columns parameter and observation"),
    ],
)
def test_impossible_observations_are_refused(text, cause):
    with pytest.raises(xd.InputError, match=cause):
        xd.read_log(table(text), machine(parameters=EVERY_FAMILY).problem)
