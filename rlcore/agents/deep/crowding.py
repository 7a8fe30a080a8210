"""How much of a log lies around an observation."""

from typing import Any, NamedTuple

import numpy as np

from rlcore.agents.deep.architecture import pictures
from rlcore.agents.deep.scaling import Scaling
from rlcore.protocol import Array, State
from rlcore.replay.minibatch import NEXT
from rlcore.replay.ring import Ring
from rlcore.spaces import ObservationCoder
from rlcore.support import checks

_FEATURES, _RIDGE = 64, 0.1
_REACH, _FARTHEST = 3.0, 10.0  # deviations
_MOST_STEPS, _MOST_NUMBERS, _PROBES = 100_000, 2**23, 128
_SAME_STRETCH = 20  # steps


def _times(rows: Any, matrix: Any) -> Any:
    """Row by row: for a whole minibatch, BLAS would wake threads that cost twenty times more."""
    return (rows[:, None] @ matrix)[:, 0]


class Crowding(NamedTuple):
    """Counts the steps that bear on an observation. It runs on NumPy's arrays or torch's.

    For numbers, that is the inverse of their leverage in a regression on random features, as in
    Jin et al. 2021. For a category, it is how often it occurred.
    """

    shift: Any
    gain: Any
    mixing: Any
    bias: Any
    whitening: Any
    rarity: Any
    """The inverse count of each category, of one column after another."""

    def features(self, numbers: Any) -> Any:
        """Return the random features of the standardised columns."""
        scaled = ((numbers - self.shift) * self.gain).clip(-_FARTHEST, _FARTHEST)
        return (_times(scaled, self.mixing) + self.bias).clip(0)

    def __call__(self, numbers: Any, categories: Any) -> Any:
        """`categories` holds places in `rarity`."""
        whitened = _times(self.features(numbers), self.whitening)
        return 1 / ((whitened * whitened).sum(-1) + self.rarity[categories].sum(-1))


def category_places(coder: ObservationCoder) -> tuple[Array, Array]:
    """Return the categorical columns, and where each one's categories begin in `rarity`."""
    counts = coder.one_hot_counts()
    return np.flatnonzero(counts), (np.cumsum(counts) - counts)[counts > 0]


def survey(ring: Ring, coder: ObservationCoder, scaling: Scaling) -> tuple[Crowding, float]:
    """Return the crowding of a ring's steps, and their sparseness.

    That is how far a step's nearest neighbour is, in lengths of a step and at most 1. At 0, states
    recur. At 1, what an action does is lost among the differences between the states compared.
    """
    generator, (categorical, firsts) = np.random.default_rng(0), category_places(coder)
    count = min(len(ring), _MOST_STEPS, _MOST_NUMBERS // coder.width + 1)
    steps = ring.added - 1 - generator.choice(len(ring), count, replace=False)
    weight, columns = len(ring) / count, np.append(scaling.columns, categorical)
    now, after = (ring.columns(steps, columns, end).T.astype(np.float64) for end in (0, NEXT))
    width, (shift, gain, _) = len(scaling.columns), scaling.table[:, scaling.columns]

    mixing = generator.normal(size=(width, _FEATURES))
    mixing /= np.maximum(np.linalg.norm(mixing, axis=0), 1e-9)
    bias = generator.uniform(-_REACH, _REACH, _FEATURES)
    mixing[:, 0], bias[0] = 0, 1
    places = (now[:, width:] + firsts).astype(np.int64).ravel()
    counts = weight * np.bincount(places, minlength=coder.one_hot_counts().sum())
    crowding = Crowding(shift, gain, mixing, bias, None, 1 / (counts + _RIDGE))
    features = crowding.features(now[:, :width])
    gram = weight * features.T @ features + _RIDGE * np.eye(_FEATURES)
    crowding = crowding._replace(whitening=np.linalg.inv(np.linalg.cholesky(gram)).T)

    for rows in (now, after):
        rows[:, :width] = ((rows[:, :width] - shift) * gain).clip(-_FARTHEST, _FARTHEST)
    goes_on = ring.rows.steps["discount"][steps % ring.capacity] > 0
    sparseness = 1.0 if pictures(coder) else _sparseness(now, after, steps, width)
    return crowding, sparseness * float(goes_on.mean())  # only errors that are passed on pile up


def _sparseness(now: Array, after: Array, steps: Array, width: int) -> float:
    def squares(first: Array, second: Array) -> Array:
        difference = first - second
        difference[:, width:] = difference[:, width:] != 0
        total: Array = np.einsum("ij,ij->i", difference, difference)
        return total

    nearest = []
    for row, step in zip(now[:_PROBES], steps, strict=False):
        distances = squares(now, row)
        nearest.append(distances[(abs(steps - step) > _SAME_STRETCH) | (distances == 0)])
        nearest[-1] = np.partition(np.append(nearest[-1], np.inf), 1)[1]  # the first is itself
    return float(np.sqrt(np.minimum(np.median(nearest) / (squares(now, after).mean() + 1e-12), 1)))


def load_crowding(state: State, coder: ObservationCoder, scaling: Scaling) -> Crowding:
    """Invert `Crowding._asdict`."""
    width, categories = len(scaling.columns), int(coder.one_hot_counts().sum())
    square = _FEATURES, _FEATURES
    shapes = (width,), (width,), (width, _FEATURES), (_FEATURES,), square, (categories,)
    pairs = zip(Crowding._fields, shapes, strict=True)
    crowding = Crowding(*(np.array(checks.finite_array(n, state[n], s), float) for n, s in pairs))
    checks.within("rarity", crowding.rarity, 0, 1 / _RIDGE)
    return crowding
