"""A replay buffer to use on its own."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space

from rlcore import checks
from rlcore.protocol import Array
from rlcore.replay.kernels import ACTION, DISCOUNT, NEXT, NOW, REWARD
from rlcore.replay.ring import Ring, no_open_steps
from rlcore.transitions import Reader, Trajectory


@dataclass(frozen=True)
class Batch:
    """Sampled transitions, whose target is ``reward + discount * V(next_obs)``.

    Observations and actions are as their spaces contain them, with a leading batch axis; a
    `Dict` or `Tuple` is a dict or tuple of such arrays. The masks have a bool for each action,
    and are `None` if the buffer was never given one.
    """

    obs: Any
    action: Array
    reward: Array
    discount: Array
    next_obs: Any
    mask: Array | None
    next_mask: Array | None


class ReplayBuffer:
    """The last `capacity` transitions, with returns over up to `n_step` steps.

    A return is shorter at the end of an episode, at a break in the trajectory (`obs` differs
    from the last `next_obs`), and for the newest steps until more arrive. Its `discount` always
    matches its length, and is 0 if it reaches a termination.
    """

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        capacity: int,
        n_step: int = 1,
        gamma: float = 0.99,
        seed: int | None = None,
    ) -> None:
        self._reader = Reader(observation_space, action_space, checks.number("gamma", gamma, 0, 1))
        if self._reader.actions.n > 2**53:
            raise ValueError(f"action_space has too many joint actions to number: {action_space}")
        capacity = checks.integer("capacity", capacity)
        generator = np.random.default_rng(checks.seed(seed))
        self._ring = Ring(self._reader, capacity, "capacity", generator)
        n_step = min(checks.integer("n_step", n_step), capacity)
        self._trajectory = Trajectory(no_open_steps(1, n_step))

    def __len__(self) -> int:
        return len(self._ring)

    def add(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any,
        *,
        mask: Any = None,
        next_mask: Any = None,
    ) -> None:
        """Store a copy of one transition. Takes what `Agent.observe` takes."""
        transition = self._reader.transition(
            self._trajectory, obs, action, reward, next_obs, terminated, truncated, mask, next_mask
        )
        self._ring.add(self._trajectory.pending, transition)

    def sample(self, batch_size: int) -> Batch:
        """Draw transitions uniformly, with replacement."""
        batch_size = checks.integer("batch_size", batch_size)
        if not self._ring:
            raise ValueError("the buffer is empty: add a transition before you sample")
        slots = np.empty(batch_size, np.int64)
        self._ring.draw(slots)
        observations, outcomes, forbidden = (array[slots] for array in self._ring.rows)
        restore = self._reader.observations.restore
        return Batch(
            obs=restore(observations[:, NOW]),
            action=self._reader.actions.actions(outcomes[:, ACTION].astype(np.int64)),
            reward=outcomes[:, REWARD].copy(),
            discount=outcomes[:, DISCOUNT].copy(),
            next_obs=restore(observations[:, NEXT]),
            mask=~forbidden[:, NOW] if forbidden.size else None,
            next_mask=~forbidden[:, NEXT] if forbidden.size else None,
        )
