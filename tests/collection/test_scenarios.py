"""Coupled random numbers: every call has numpy's law, and the calls together are stratified."""

import copy
import random

import numpy as np
import pytest
from scipy import stats

from expdesign.collection.points import _dimensions
from expdesign.collection.seeding import Scenarios, addressed
from expdesign.collection.strays import restoring, stray_generators
from expdesign.support.streams import Stream

N = 256
LAWS = [
    ("random", (), stats.uniform()),
    ("uniform", (-2, 5), stats.uniform(-2, 7)),
    ("integers", (7,), stats.randint(0, 7)),
    ("integers", (-3, 2**20), stats.randint(-3, 2**20)),
    ("standard_normal", (), stats.norm()),
    ("normal", (1e9, 1e-3), stats.norm(1e9, 1e-3)),
    ("lognormal", (-0.1, 0.6), stats.lognorm(0.6, scale=np.exp(-0.1))),
    ("standard_exponential", (), stats.expon()),
    ("exponential", (1e-200,), stats.expon(scale=1e-200)),
    ("standard_gamma", (0.05,), stats.gamma(0.05)),
    ("gamma", (1e5, 3), stats.gamma(1e5, scale=3)),
    ("chisquare", (3,), stats.chi2(3)),
    ("beta", (0.5, 900), stats.beta(0.5, 900)),
    ("triangular", (1, 2, 7), stats.triang(1 / 6, 1, 6)),
    ("triangular", (1, 1, 7), stats.triang(0, 1, 6)),
    ("weibull", (0.3,), stats.weibull_min(0.3)),
    ("pareto", (1.5,), stats.lomax(1.5)),
    ("power", (4,), stats.powerlaw(4)),
    ("rayleigh", (2,), stats.rayleigh(scale=2)),
    ("laplace", (1, 2), stats.laplace(1, 2)),
    ("logistic", (1, 2), stats.logistic(1, 2)),
    ("gumbel", (1, 2), stats.gumbel_r(1, 2)),
    ("standard_cauchy", (), stats.cauchy()),
    *[("geometric", (p,), stats.geom(p)) for p in (1e-5, 0.3, 0.99)],
    *[("poisson", (mean,), stats.poisson(mean)) for mean in (1e-9, 0.02, 6, 9e5)],
    *[
        ("binomial", given, stats.binom(*given))
        for given in [(1, 0.5), (12, 0.8), (5, 0.999), (10**6, 1e-6), (10**6, 0.4), (0, 0.3), (4, 0), (4, 1)]
    ],
    *[("negative_binomial", given, stats.nbinom(*given)) for given in [(0.2, 0.03), (40, 0.7)]],
]


def calls(draw, draws="stratified", n=N, seed=0):
    strays = stray_generators(draw)
    with restoring(strays):
        scenarios = Scenarios(Stream(seed), draws, strays)
        return np.array([draw(scenarios.at(i)) for i in range(n)])


def distance(sample, law):
    """Kolmogorov's distance, which is at most 1/n if each of n equally likely strata has one draw."""
    values, counts = np.unique(sample, return_counts=True)
    upper = np.cumsum(counts) / len(sample)
    before = law.cdf(values - 1) if sample.dtype.kind in "iu" else law.cdf(values)
    return max(abs(upper - law.cdf(values)).max(), abs(upper - counts / len(sample) - before).max())


@pytest.mark.parametrize(("name", "given", "law"), LAWS, ids=[f"{name}{given}" for name, given, _ in LAWS])
def test_each_method_puts_one_draw_in_each_stratum_of_its_law(name, given, law):
    def draw(rng):
        method = getattr(rng, name)
        return [method(*given), *method(*given, size=2), *method(*([x] for x in given), size=(1, 1))[0]]

    for column in calls(draw).T:
        assert distance(column, law) <= 1.05 / N
    ours, numpys = (getattr(rng, name)(*given) for rng in (Scenarios(Stream(0), "common").at(0), plain()))
    assert type(ours) is type(numpys)


def plain():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("poisson", (1e15,)),
        ("poisson", (0,)),
        ("binomial", (10**14, 1e-13)),
        ("integers", (2**62, 2**62 + 5)),
        ("integers", (2**63 - 1,)),
        ("gamma", (0, 1)),
        ("gamma", (1e12, 1)),
        ("beta", (1e-4, 1e-4)),
        ("geometric", (1,)),
        ("geometric", (1e-15,)),
        ("negative_binomial", (3, 1e-6)),
        ("negative_binomial", (3, 1)),
        ("lognormal", (700, 20)),
        ("pareto", (1e-3,)),
        ("weibull", (0,)),
        ("weibull", (1e-3,)),
        ("normal", (3, 0)),
        ("hypergeometric", (5, 9, 4)),
    ],
)
def test_extreme_parameters_have_numpys_law(name, given):
    expected = getattr(plain(), name)(*given, size=4000)
    sample = calls(lambda rng: [getattr(rng, name)(*given), *getattr(rng, name)(*given, size=1)])
    assert sample.dtype == expected.dtype
    for column in sample.T:
        ranks = stats.rankdata(np.append(column, expected))
        assert stats.ks_2samp(ranks[:N], ranks[N:], method="asymp").pvalue > 1e-3


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.poisson(-1),
        lambda rng: rng.poisson([1, np.nan]),
        lambda rng: rng.binomial(3, 1.5),
        lambda rng: rng.normal(0, -1),
        lambda rng: rng.normal([0, 1], size=3),
        lambda rng: rng.normal(mean=1),
        lambda rng: rng.integers(3, 3),
        lambda rng: rng.integers(300, dtype=np.uint8),
        lambda rng: rng.uniform(0, np.inf),
        lambda rng: rng.random(-1),
        lambda rng: rng.gamma(),
        lambda rng: rng.multinomial(3, [0.8, 0.8, 0.1]),
    ],
)
def test_bad_arguments_raise_as_numpys_do(draw):
    with pytest.raises((ValueError, TypeError, OverflowError)) as expected:
        draw(plain())
    with pytest.raises(expected.type) as found:
        calls(draw, n=1)
    assert str(found.value) == str(expected.value)


@pytest.mark.parametrize(
    ("draw", "law"),
    [
        (lambda rng: rng.random(2, np.float32), stats.uniform()),
        (lambda rng: rng.standard_normal(out=np.empty((2, 2), order="F")), stats.norm()),
        (lambda rng: rng.standard_gamma(2, (), dtype=np.float32), stats.gamma(2)),
        (lambda rng: rng.integers(1, 255, 2, np.uint8, endpoint=True), stats.randint(1, 256)),
        (lambda rng: rng.integers(np.int8(-100), high=np.int8(100)), stats.randint(-100, 100)),
        (lambda rng: rng.normal(scale=[[2], [2]], size=(2, 3)), stats.norm(0, 2)),
        (lambda rng: rng.poisson([3, 1e9])[:1], stats.poisson(3)),
        (lambda rng: rng.choice(3, p=[0.25, 0.5, 0.25]), stats.binom(2, 0.5)),
        (lambda rng: rng.choice([0, 1, 2]), stats.randint(0, 3)),
        (lambda rng: rng.multinomial(9, [0.3, 0.7, 0])[1], stats.binom(9, 0.7)),
        (lambda rng: stats.gamma.rvs(3, random_state=rng), stats.gamma(3)),
        (lambda rng: stats.poisson.rvs(3, random_state=rng), stats.poisson(3)),
        (lambda rng: [child.normal() for child in rng.spawn(2)], stats.norm()),
        (lambda rng: [random.random() for _ in range(3)], stats.uniform()),
        (lambda rng: np.random.exponential(size=3), stats.expon()),  # noqa: NPY002
    ],
)
def test_other_ways_to_ask_are_stratified_too(draw, law):
    sample, expected = calls(draw), np.array(draw(plain()))
    assert (sample.shape[1:], sample.dtype) == (expected.shape, expected.dtype)
    for column in sample.reshape(N, -1).T:
        assert distance(column.astype(np.int64) if sample.dtype.kind == "u" else column, law) <= 1.05 / N


def many_sources(rng):
    first, second = rng.spawn(2)
    jumped = np.random.Generator(rng.bit_generator.jumped())
    return [
        *rng.random(70)[[0, 1, 63, 64, 69]],
        rng.random(),
        rng.uniform(),
        stats.norm.cdf(rng.normal()),
        rng.dirichlet([1, 1])[0],
        first.random(),
        second.random(),
        rng.spawn(1)[0].spawn(1)[0].dirichlet([1, 1])[0],
        jumped.random(),
        random.random(),
        np.random.random(),  # noqa: NPY002
    ]


@pytest.mark.parametrize("draws", ["stratified", "common"])
def test_the_numbers_of_one_call_are_independent_and_uniform(draws):
    sample = np.array([calls(many_sources, draws, n=2, seed=seed)[1] for seed in range(100)])
    assert stats.kstest(sample, "uniform").pvalue.min() > 1e-4
    for each in (sample, calls(many_sources, draws, n=1024)):
        assert abs(np.corrcoef(each.T) - np.eye(each.shape[1])).max() < 0.4


def test_no_two_sources_share_a_dimension():
    dimensions = np.array(list(_dimensions().values()))
    assert len(np.unique(dimensions)) == dimensions.size


def test_a_multinomial_has_the_right_covariance():
    p = np.array([0.2, 0.5, 0.3])
    sample = calls(lambda rng: rng.multinomial(10, p), n=1024)
    assert np.cov(sample.T) == pytest.approx(10 * (np.diag(p) - np.outer(p, p)), abs=0.1)


@pytest.mark.parametrize("draws", ["stratified", "common"])
def test_a_scenario_does_not_depend_on_the_calls_before_it(draws):
    own = random.Random(0)

    def draw(rng):
        return [*many_sources(rng), random.gauss(), np.random.normal(), own.random()]  # noqa: NPY002

    strays, before = stray_generators(draw), (random.getstate(), np.random.get_bit_generator())
    with restoring(strays):
        one, other = (Scenarios(Stream(1), draws, strays) for _ in range(2))
        order = [0, 1, 500, 2**40 + 3]
        forward = [draw(one.at(i)) for i in order]
        assert forward == [draw(other.at(i)) for i in reversed(order)][::-1]
    assert len(np.unique(forward)) == np.size(forward)
    assert before == (random.getstate(), np.random.get_bit_generator())


def test_arrivals_keep_their_numbers_when_the_services_change():
    def arrivals(rng, services):
        times = []
        for _ in range(3):
            times.append(rng.exponential())
            for _ in range(services):
                rng.exponential()
        return times

    assert (calls(lambda rng: arrivals(rng, 1), n=4) == calls(lambda rng: arrivals(rng, 5), n=4)).all()


def test_later_points_go_on_filling_the_square():
    def draw(rng):
        first = rng.random()
        return first, rng.random()

    sample = calls(draw, n=1024)
    assert np.histogram2d(*sample.T, bins=16, range=[(0, 1)] * 2)[0].tolist() == [[4] * 16] * 16


def test_the_rows_of_a_batch_get_the_numbers_of_their_scenarios():
    scenarios, rows = Scenarios(Stream(0), "stratified"), np.array([0, 1, 300, 0, 1])
    rng = scenarios.by_row(rows, plain())
    together = np.column_stack([rng.poisson(np.full(5, 40)), rng.normal(size=(5, 2)), rng.random((2, 5)).T])
    for row, scenario in enumerate(rows.tolist()):
        rng = scenarios.at(scenario)
        assert together[row] == pytest.approx([rng.poisson(40), *rng.normal(size=2), *rng.random(2)])


def test_independent_calls_split_into_fresh_streams():
    generator_at = addressed(Stream(0))

    def draw(rng):
        bits = rng.bit_generator
        others = [*rng.spawn(2), *rng.spawn(1), *map(np.random.default_rng, [bits.jumped(), bits.jumped(2)])]
        others += [np.random.default_rng(bits.seed_seq.spawn(1)[0]), copy.deepcopy(rng)]
        return [other.random() for other in others]

    sample = [draw(generator_at(position)) for position in range(5)]
    assert len(np.unique(sample)) == np.size(sample)
    assert draw(generator_at(2)) == sample[2]
