"""Adam (Kingma and Ba 2015) and the weights that follow the online ones, on flat arrays."""

import math

import numpy as np

from rlcore.agents.deep.learner import ADAM_BETAS, ADAM_EPSILON, NEGLIGIBLE
from rlcore.protocol import Array
from rlcore.support.compiling import compiled

PARTS = ("online", "target", "average", "first_moment", "second_moment")
ONLINE, TARGET, AVERAGE, FIRST_MOMENT, SECOND_MOMENT, GRADIENT = range(6)


@compiled
def apply_gradient(
    parameters: Array, updates: int, learning_rate: float, target_rate: float, average_rate: float
) -> None:
    """Take Adam's step number `updates`, then move the target and the average after it."""
    online, gradient = parameters[ONLINE], parameters[GRADIENT]
    first, second = parameters[FIRST_MOMENT], parameters[SECOND_MOMENT]
    first_rate, second_rate = np.float32(1 - ADAM_BETAS[0]), np.float32(1 - ADAM_BETAS[1])
    step = np.float32(learning_rate / (1 - ADAM_BETAS[0] ** float(updates)))
    correction = np.float32(1 / math.sqrt(1 - ADAM_BETAS[1] ** float(updates)))
    epsilon, negligible, zero = np.float32(ADAM_EPSILON), np.float32(NEGLIGIBLE), np.float32(0)
    for i in range(len(online)):
        mean = first[i] + first_rate * (gradient[i] - first[i])
        square = second[i] + second_rate * (gradient[i] * gradient[i] - second[i])
        first[i] = mean if abs(mean) > negligible else zero
        second[i] = square if square > negligible else zero
        online[i] -= step * mean / (np.sqrt(square) * correction + epsilon)
    for part, rate in ((TARGET, np.float32(target_rate)), (AVERAGE, np.float32(average_rate))):
        if rate > 0:
            follower = parameters[part]
            for i in range(len(online)):
                follower[i] += rate * (online[i] - follower[i])
