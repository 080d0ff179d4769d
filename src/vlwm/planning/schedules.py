"""How a horizon is cut into jumps (section 3.4). P1's even cut is `even_chunks`."""

import numpy as np


def sample_chunks(horizon: int, longest: int, bias: float, rng: np.random.Generator) -> tuple[int, ...]:
    """Jumps that sum to `horizon`: P2 if `bias` is 0, else P3.

    p(k) is proportional to exp(bias * (1 - 2u) * k), where u is the share of the horizon already covered.
    """
    lengths = np.arange(1, longest + 1)
    chunks: list[int] = []
    while (done := sum(chunks)) < horizon:
        logits = bias * (1 - 2 * done / horizon) * lengths
        drawn = lengths[np.argmax(logits + rng.gumbel(size=longest))]
        chunks.append(min(int(drawn), horizon - done))
    return tuple(chunks)
