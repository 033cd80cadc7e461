"""The uniform numbers of each scenario: scrambled Sobol points, or independent ones.

A scenario's coordinates are split into *sources* of `WIDTH` numbers each. A source is a family of
distributions and a rank: the first line of a simulator that asks for a Poisson number in a call has the
source (poisson, 0), the second such line (poisson, 1), and so on. The split is fixed, so it is the same in
every process.
"""

import functools

import numpy as np

from expdesign.support.arrays import Floats, Ints
from expdesign.support.streams import Stream

#: The coordinates of a source, the sources of a family, and the scenarios that are computed together.
WIDTH, RANKS, BLOCK = 64, 8, 128
#: How rarely simulators use each family, roughly. The last two are Python's and numpy's global generators.
FAMILIES = {
    "random": 1.0,
    "poisson": 1.5,
    "binomial": 1.6,
    "uniform": 2.1,
    "normal": 2.2,
    "exponential": 2.3,
    "integers": 3.1,
    "lognormal": 3.3,
    "gamma": 4.5,
    "other": 4.7,
    "python": 3.5,
    "numpy": 2.5,
}
#: After 2^_DIGITS points the sequence starts again under a new scramble.
_DIGITS = 16
#: The first draws of each source keep Sobol's own order.
_UNSHUFFLED = 2
_BLOCK_DIGITS = BLOCK.bit_length() - 1


class Points:
    """The scenarios of `stream`. Each is uniform on the cube, whether or not they are `stratified`."""

    def __init__(self, stream: Stream, stratified: bool) -> None:
        self._stream, self._stratified = stream, stratified
        self._scramble = functools.lru_cache(256)(self._new_scramble)
        #: ``block(family, rank, b)[i]`` holds that source's numbers in scenario ``b * BLOCK + i``.
        self.block = functools.lru_cache(512)(self._block)

    def rows(self, family: str, rank: int, scenarios: Ints, columns: slice) -> Floats:
        """Some of a source's numbers in each of `scenarios`."""
        blocks, rows = np.divmod(scenarios, BLOCK)
        needed, which = np.unique(blocks, return_inverse=True)
        return np.stack([self.block(family, rank, b)[:, columns] for b in needed.tolist()])[which, rows]

    def _block(self, family: str, rank: int, block: int) -> Floats:
        stream = self._stream.child(family, rank, block)
        if self._stratified:
            # Points 2i and 2i + 1 lie in opposite halves of every dimension, which doubles the variance of
            # what many draws do together. A shuffle within fours undoes that, and keeps the strata.
            words = self._sobol(family, rank, block)
            later = words.reshape(-1, 4, WIDTH)[:, :, _UNSHUFFLED:]
            stream.generator().permuted(later, axis=1, out=later)
        else:
            words = _words(stream, BLOCK)
        return ((words >> 12).view(np.int64) + 0.5) * 2.0**-52  # Never 0 or 1, where quantiles are infinite.

    def _sobol(self, family: str, rank: int, block: int) -> np.ndarray:
        """Point i is the shift, XOR the scrambled direction numbers of the binary digits of i."""
        repeat, block = divmod(block, 2 ** (_DIGITS - _BLOCK_DIGITS))
        first, directions = self._scramble(family, rank, repeat, _BLOCK_DIGITS + block.bit_length())
        digits = [_BLOCK_DIGITS + d for d in range(block.bit_length()) if block >> d & 1]
        return first ^ np.bitwise_xor.reduce(directions[digits], axis=0)

    def _new_scramble(
        self, family: str, rank: int, repeat: int, digits: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The first block and the direction numbers, after Matoušek's linear scramble and a digital shift."""
        words = _words(self._stream.child(family, rank, "scramble", repeat), 1 + _DIGITS)
        places = np.arange(digits, dtype=np.uint64)[:, None]
        columns = (words[1 : 1 + digits] | np.uint64(2**63)) >> places  # Of a lower triangular matrix.
        plain = np.array([_directions(digit)[_dimensions()[family][rank]] for digit in range(digits)])
        directions = np.bitwise_xor.reduce((plain[:, None] >> (63 - places) & 1) * columns, axis=1)
        first = words[:1]
        for direction in directions[:_BLOCK_DIGITS]:
            first = np.concatenate([first, first ^ direction])
        return first, directions


def _words(stream: Stream, rows: int) -> np.ndarray:
    return stream.generator().bit_generator.random_raw((rows, WIDTH))


@functools.cache
def _dimensions() -> dict[str, Ints]:
    """For each family, the Sobol dimension of each rank and draw. No two are the same.

    The first dimensions are the most even jointly, so they go to the numbers that are most often used.
    """
    rarity = np.multiply.outer(
        list(FAMILIES.values()), np.outer(1 + np.arange(RANKS), 1 + 1.1 * np.arange(WIDTH))
    )
    rarity[-2:, 1:] = np.inf  # A global generator is one source.
    order = np.argsort(np.argsort(rarity, axis=None, kind="stable"))
    return dict(zip(FAMILIES, order.reshape(rarity.shape), strict=True))


@functools.cache
def _directions(digit: int) -> np.ndarray:
    """Each dimension's direction number for a binary digit, as a fraction of 2^64."""
    from scipy.stats import qmc  # Slow to import, and only stratified draws need it.

    sequence = qmc.Sobol(len(FAMILIES) * RANKS * WIDTH, scramble=False)
    index = 2 ** (digit + 1) - 1  # Its Gray code is 2^digit.
    point = sequence.fast_forward(index).random(1)[0]
    return (point * 2.0**_DIGITS).astype(np.uint64) << (64 - _DIGITS)
