"""The designs' tuned constants, together so that a study can vary them."""

from dataclasses import dataclass

from expdesign.model import Prior
from expdesign.support.arrays import Floats


@dataclass(frozen=True, kw_only=True)
class Tuning(Prior):
    """The constants of a `Prior` and of the designs. Pass another set as the `tuning` of a strategy.

    Attributes
    ----------
    probes, fewest_probes, probe_entries
        The random probes of the influence function, and the most numbers that they may take together.
    freedom
        The degrees of freedom of the t density of a gap's error. Its tails allow for misjudged variances,
        and for a link that is not linear.
    mills_slope
        A rival with a gap of z standard errors is the best with odds of about density(z)/(1 + slope·z).
    floor, floor_power
        Every unit has at least floor·n^power samples where an even split would give it n.
    least_room
        A rival's best outcome is taken to lie at least this many times its gap above its mean.
    small_round, thin_data
        A round that multiplies the total by g takes the weights to the power small_round/g, kept between ½
        and 1. With `thin_data` samples a unit in hand, the power is only half as far from 1.
    near_gain, near_loss
        The weights of an outcome that a pair has not shown, but that its state has: the best and the worst.
    far_gain, far_loss
        The same for the best and the worst outcome anywhere.
    upside_ratio
        `far_gain` is multiplied by (U/(U + ratio·V))², with U the most that an unseen outcome could add and V
        the mean size of the policy's values. So it matters only while no large reward has been found.
    comparison_share
        With a baseline, the share of each round that goes to telling it and the new policy apart.
    correlation_prior_size, most_correlation
        Coupled draws: the prior sample size with which a pair's correlation with its state's best pair is
        shrunk toward the mean over all pairs, and its limit, since a few scenarios can agree by chance.
    coupled_rate
        Coupled draws: the variance is taken to fall as n^−rate. For stratified draws the truth lies between 1
        (many random numbers a call) and 2 (one).
    finishing_ratio
        Coupled draws: a unit between two powers of 2 goes on to the next if that is at most this many times
        its share. The others go to the nearest, which is within √2.
    paces, last_pace
        ``certificate``: where the data scaled by a pair's first number would still not certify, a round grows
        the total by its second; and by `last_pace` where they all would.
    even_share
        ``certificate``: a round that multiplies the total plans on thin evidence, and spreads up to this
        share of itself evenly.
    episode_pace, untried_pace
        Episodes: a round's share of the total so far; and the same while a visited state has an untried
        action.
    stay
        Episodes: the share of a pair's prior weight that goes to its own state. Actions that do nothing are
        common, and a plan that counts on leaving by one wastes the rest of the episode.
    hedge, wander
        Episodes: the chance of acting otherwise where the plan takes an untried action; and the explorer's
        chance of a random action, without which it can circle for a whole round.
    weigh_from
        ``designed-behavior``: the mean samples a pair from which estimated variances are worth weighing by.
    cover, cover_all, cover_used
        Whatever its weight, a pair is wanted √(mean count) times a factor. For the best policy that is the
        root of `cover_all`² + `cover_used`²·(its likely use), and for other goals it is `cover`. So it is
        with a floor on the return, whose margins were chosen for an even cover.
    gap_noise
        The share of the mean squared gap that counts as noise in that likely use.
    few_episodes
        A round of this many episodes is planned as if it were half as large.
    return_margin, selection_bias
        A floor on the return must be cleared by `return_margin` standard errors. The policy is picked on the
        same noise, so each pair's error is also taken to favour it by `selection_bias` of its own.
    """

    probes: int = 32
    fewest_probes: int = 8
    probe_entries: int = 2_000_000
    freedom: float = 10
    mills_slope: float = 1.6
    floor: float = 2.1
    floor_power: float = 0.3
    least_room: float = 1.01
    small_round: float = 1.25
    thin_data: float = 50.0
    near_gain: float = 0.5
    near_loss: float = 1.5
    far_gain: float = 0.06
    far_loss: float = 0.03
    upside_ratio: float = 30.0
    comparison_share: float = 0.3
    correlation_prior_size: float = 2.0
    most_correlation: float = 0.95
    coupled_rate: float = 1.5
    finishing_ratio: float = 2.1
    paces: tuple[tuple[float, float], ...] = ((40.0, 3.0), (4.0, 1.5), (1.5, 1.15))
    last_pace: float = 1.04
    even_share: float = 0.1
    episode_pace: float = 0.2
    untried_pace: float = 0.1
    stay: float = 0.7
    hedge: float = 0.6
    wander: float = 0.05
    weigh_from: float = 5.0
    cover: float = 4.5
    cover_all: float = 2.5
    cover_used: float = 2.0
    gap_noise: float = 0.3
    few_episodes: float = 3.0
    return_margin: float = 2.0
    selection_bias: float = 1.0

    def density(self, scores: Floats) -> Floats:
        """That of a gap's error at so many standard errors: Student's t, up to a factor."""
        return (1 + scores**2 / self.freedom) ** (-(self.freedom + 1) / 2)

    def odds_of_best(self, scores: Floats) -> Floats:
        """The odds against the leader that an action is best, if it trails by so many standard errors."""
        return self.density(scores) / (1 + self.mills_slope * scores)


TUNING = Tuning()
