"""Replay buffers to use on their own."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium import Space

from rlcore.protocol import Array, State
from rlcore.replay.minibatch import DISCOUNT, NEXT, NOW, REWARD, WEIGHT
from rlcore.replay.priorities import ANNEALED, Priorities, Prioritized
from rlcore.replay.ring import Ring, from_format_1, no_latest_steps
from rlcore.replay.sampler import WHOLE, Sampler
from rlcore.schedules import Setting
from rlcore.spaces import describe_space
from rlcore.spaces.transitions import Reader, Trajectory
from rlcore.spaces.values import numeric
from rlcore.support import checks
from rlcore.support.parts import describe


@dataclass(frozen=True)
class Batch:
    """Sampled transitions, whose target is ``reward + discount * V(next_obs)``.

    Observations and actions are as their spaces contain them, with a leading batch axis; a
    `Dict` or `Tuple` is a dict or tuple of such arrays. The masks have a bool for each action,
    and are `None` if the buffer was never given one. A prioritized buffer adds each
    transition's importance `weight`, and the `index` that names it.
    """

    obs: Any
    action: Array
    reward: Array
    discount: Array
    next_obs: Any
    mask: Array | None
    next_mask: Array | None
    weight: Array | None = None
    index: Array | None = None


class ReplayBuffer:
    """The last `capacity` transitions, with returns over up to `n_step` steps.

    A return is shorter at the end of an episode, at a break in the trajectory (`obs` differs
    from the last `next_obs`), and for the newest steps until more arrive. Its `discount` always
    matches its length, and is 0 if it reaches a termination. Each distinct frame of an image is
    stored once.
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
        if self._reader.actions.box_levels:
            raise TypeError("action_space has a Box, and the buffer keeps only discrete actions")
        if self._reader.actions.n > 2**53:
            raise ValueError(f"action_space has too many joint actions to number: {action_space}")
        capacity = checks.integer("capacity", capacity)
        generator = np.random.default_rng(checks.seed(seed))
        self._ring = Ring(self._reader, capacity, "capacity", generator)
        self._n_step = min(checks.integer("n_step", n_step), capacity)
        self._sampler = Sampler(self._ring, None, np.float64)
        self._trajectory = Trajectory(no_latest_steps(1))
        self._episodes = 0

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
        self._episodes += transition[5]

    def sample(self, batch_size: int) -> Batch:
        """Draw transitions uniformly, with replacement."""
        return self._sample(batch_size)[0]

    def _sample(self, batch_size: int) -> tuple[Batch, Array]:
        size, sampler = checks.integer("batch_size", batch_size), self._sampler
        if not self._ring:
            raise ValueError("the buffer is empty: add a transition before you sample")
        if size != len(sampler.slots):
            sampler.resize(size)
        drawn = sampler.draw(self._ring.added, self._episodes, (self._n_step, *WHOLE))
        restore, forbidden = self._reader.observations.restore, drawn.forbidden
        numbers = drawn.numbers[: WEIGHT + 1, :size].copy()
        batch = Batch(
            obs=restore(drawn.observations[NOW]),
            action=self._reader.actions.actions(drawn.actions[0]),
            reward=numbers[REWARD],
            discount=numbers[DISCOUNT],
            next_obs=restore(drawn.observations[NEXT]),
            mask=~forbidden[NOW] if forbidden.size else None,
            next_mask=~forbidden[NEXT] if forbidden.size else None,
        )
        return batch, numbers[WEIGHT]

    def state_dict(self) -> State:
        """Return a copy of the whole state, for your own agent's checkpoint."""
        trajectory = {"latest": self._trajectory.pending, "last_obs": self._trajectory.last_obs}
        state = {"ring": self._ring.state_dict(True), "episodes": self._episodes, **trajectory}
        return copy.deepcopy(
            {"settings": self._describe(), **state, **self._sampler.state_dict(True)}
        )

    def load_state_dict(self, state: State) -> None:
        """Continue from the state of a buffer with the same spaces and settings."""
        own = self._describe()
        if "pending" in state:  # format 1, which does not name the priorities' settings
            ring = from_format_1(state["ring"], self._n_step)
            settings = {**state["settings"], "prioritized": own["prioritized"]}
            state = {**state, "settings": settings, "ring": ring, "latest": no_latest_steps(1)}
        checks.same(state["settings"], own, "")
        self._ring.load_state_dict(state["ring"])
        self._sampler.load_state_dict(state)
        latest = checks.finite_array("latest", state["latest"], (1,))
        self._trajectory = Trajectory(
            latest.astype(np.int64), self._reader.saved_obs(state["last_obs"])
        )
        self._episodes = checks.integer("episodes", state["episodes"], 0)

    def _describe(self) -> State:
        reader, priorities = self._reader, self._sampler.priorities
        return {
            "kind": type(self).__name__,
            "observation_space": describe_space(reader.observations.space),
            "action_space": describe_space(reader.actions.space),
            "capacity": self._ring.capacity,
            "n_step": self._n_step,
            "gamma": reader.gamma,
            "prioritized": priorities and describe(priorities.settings),
        }


class PrioritizedReplayBuffer(ReplayBuffer):
    """A `ReplayBuffer` that favours transitions with large errors (Schaul et al. 2016).

    `alpha`, `beta` and `floor` are as in `Prioritized`, and `beta` rises as in `DQN.classic`. A new
    transition has the highest priority so far.
    """

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        capacity: int,
        n_step: int = 1,
        gamma: float = 0.99,
        alpha: float = Prioritized.alpha,
        beta: Setting = ANNEALED,
        floor: float = Prioritized.floor,
        seed: int | None = None,
    ) -> None:
        settings = Prioritized(alpha=alpha, beta=beta, floor=floor)
        spaces = observation_space, action_space
        super().__init__(*spaces, capacity=capacity, n_step=n_step, gamma=gamma, seed=seed)
        self._sampler = Sampler(self._ring, Priorities(settings, self._ring), np.float64)

    def sample(self, batch_size: int) -> Batch:
        """Draw by priority, with replacement. Multiply each one's loss by its `weight`.

        The largest weight in a batch is 1. A transition's `index` counts the `add` calls before it.
        """
        batch, weight = self._sample(batch_size)
        return replace(batch, weight=weight, index=self._ring.steps_in(self._sampler.slots))

    def update_priorities(self, index: Any, errors: Any) -> None:
        """Give transitions the priorities of their errors. Those overwritten since are skipped."""
        steps, ring = numeric(index, "index"), self._ring
        errors = errors.numpy(force=True) if hasattr(errors, "requires_grad") else errors
        errors = checks.finite_array("errors", numeric(errors, "errors"), steps.shape)
        if steps.size and (
            steps.dtype.kind not in "iu" or not 0 <= steps.min() <= steps.max() < ring.added
        ):
            raise ValueError(f"index must hold whole numbers below {ring.added}, as a batch's does")
        steps = steps.astype(np.int64)
        stored = steps >= ring.added - ring.capacity
        assert self._sampler.priorities is not None
        self._sampler.priorities.update(
            steps[stored] % ring.capacity, errors[stored].astype(np.float64)
        )
