"""An agent as the copies of a vector environment see it: one trajectory for each."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import iterate

from rlcore.agents.agent import BuiltInAgent
from rlcore.protocol import Agent, Array
from rlcore.spaces.batches import stack

Masks = Sequence[Any] | None
"""A mask or None for each copy, or None for all."""


class BatchedCopies:
    """A built-in agent, which takes all copies in one pass."""

    def __init__(self, agent: BuiltInAgent, env: VectorEnv[Any, Any, Any]) -> None:
        self._agent, self._count = agent, env.num_envs
        self._trajectory = agent.new_trajectory(env.num_envs)

    def act(self, obs: Any, masks: Masks, copies: Array, greedy: bool) -> Any:
        """Return a batch of actions, in which only those for `copies` are meant."""
        reader = self._agent.reader
        rows = reader.observations.rows(obs, "obs", (self._count,))
        allowed = reader.masks(masks, "mask", copies)
        if len(copies) == self._count:
            return reader.actions.actions(self._agent.act_batch(rows, allowed, greedy))
        indices = reader.actions.none(self._count)
        if len(copies):
            indices[copies] = self._agent.act_batch(rows[copies], allowed, greedy)
        return reader.actions.actions(indices)

    def observe(self, step: Sequence[Any], masks: Masks, next_masks: Masks, copies: Array) -> None:
        """Learn from the rows `copies` of `observe`'s six batched arguments."""
        steps = self._agent.reader.transitions(self._count, step, masks, next_masks, copies)
        self._agent.observe_batch(self._trajectory, steps)


class SeparateCopies:
    """Any other agent, called once for each copy, through `stream()` if it has that."""

    def __init__(self, agent: Agent, env: VectorEnv[Any, Any, Any]) -> None:
        self._env = env
        has_streams = hasattr(agent, "stream")
        any_agent: Any = agent
        self._streams = [any_agent.stream() if has_streams else agent for _ in range(env.num_envs)]
        self._filler = deepcopy(env.single_action_space).sample()
        """For a copy that only resets, and ignores its action."""
        self._actions: list[Any] = []

    def act(self, obs: Any, masks: Masks, copies: Array, greedy: bool) -> Any:
        """See `BatchedCopies`."""
        env = self._env
        each = list(iterate(env.observation_space, obs))
        self._actions = [self._filler] * env.num_envs
        for copy in copies.tolist():
            keywords: dict[str, Any] = {"greedy": True} if greedy else {}
            if masks is not None and masks[copy] is not None:
                keywords["mask"] = masks[copy]
            self._actions[copy] = self._streams[copy].act(each[copy], **keywords)
        return stack(env.single_action_space, self._actions)

    def observe(self, step: Sequence[Any], masks: Masks, next_masks: Masks, copies: Array) -> None:
        """See `BatchedCopies`."""
        obs, _, rewards, next_obs, terminated, truncated = step
        before, after = (list(iterate(self._env.observation_space, o)) for o in (obs, next_obs))
        for copy in copies.tolist():
            mask, next_mask = (None if m is None else m[copy] for m in (masks, next_masks))
            has_masks = mask is not None or next_mask is not None
            self._streams[copy].observe(
                before[copy],
                self._actions[copy],
                float(rewards[copy]),
                after[copy],
                bool(terminated[copy]),
                bool(truncated[copy]),
                **({"mask": mask, "next_mask": next_mask} if has_masks else {}),
            )


def copies_of(agent: Agent, env: VectorEnv[Any, Any, Any]) -> BatchedCopies | SeparateCopies:
    """Batch a built-in agent, unless a subclass has its own `act` or `observe` to be called."""
    methods = (agent.act, agent.observe)
    if isinstance(agent, BuiltInAgent) and all(
        getattr(method, "__module__", "").startswith("rlcore.") for method in methods
    ):
        return BatchedCopies(agent, env)
    return SeparateCopies(agent, env)
