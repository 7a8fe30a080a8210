"""How a vector environment resets its copies, and where it leaves their last observations."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import iterate

from rlcore.protocol import Array
from rlcore.running.environment import Envs
from rlcore.running.envs.layers import layers
from rlcore.spaces.batches import stack

_SUSPECT_ENDINGS = 8


def autoreset_mode(env: Envs) -> AutoresetMode:
    """Return the mode. Instances may share their metadata, as ALE's do, so an attribute wins."""
    declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(getattr(layers(env)[-1], "autoreset_mode", declared))


class FinalObservations:
    """Those that the `SAME_STEP` mode leaves in `info`."""

    def __init__(self, env: Envs) -> None:
        self._space, self._batched = env.single_observation_space, env.observation_space
        self._suspects: set[bytes] | None = set()

    def in_place(self, obs: Any, ended: Array, terminated: Array, info: dict[str, Any]) -> Any:
        """Put each ended copy's last observation in place of the next episode's first."""
        each = list(iterate(self._batched, obs))
        for copy in np.flatnonzero(ended):
            final = info["final_obs"][copy]
            if self._suspects is not None and not terminated[copy]:
                self._check(final, each[copy])
            each[copy] = final
        return stack(self._space, each)

    def _check(self, final: Any, first: Any) -> None:
        """Refuse final observations that `reset` has overwritten; nothing can recover them."""
        flat, restart = (np.asarray(gym.spaces.flatten(self._space, obs)) for obs in (final, first))
        if self._suspects is None or not np.array_equal(flat, restart):
            self._suspects = None
            return
        self._suspects.add(flat.tobytes())
        if len(self._suspects) >= _SUSPECT_ENDINGS:
            raise ValueError(
                'info["final_obs"] is always the next episode\'s first observation: the '
                "environment reuses one array, and reset overwrites it. Return a copy from step, "
                "or use the NEXT_STEP autoreset mode"
            )
