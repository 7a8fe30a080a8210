"""Greedy episodes as a film."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym

from rlcore.protocol import Agent, FilePath
from rlcore.running.environment import Env, check_pair
from rlcore.running.evaluation import Evaluation, evaluate
from rlcore.support import checks
from rlcore.support.animation import animation


class _Camera(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Env, add_frame: Callable[[Any], None], every: int) -> None:
        super().__init__(env)
        self._add_frame, self._every, self._steps = add_frame, every, 0

    def reset(self, **keywords: Any) -> Any:
        result = self.env.reset(**keywords)
        self._steps = 0
        self._add_frame(self.env.render())
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._steps += 1
        if self._steps % self._every == 0 or result[2] or result[3]:
            self._add_frame(self.env.render())
        return result


def record(
    agent: Agent,
    env: Env,
    path: FilePath,
    *,
    episodes: int = 1,
    seed: int | None = None,
    max_steps: int = 2000,
    every: int = 1,
    scale: float = 1.0,
) -> Evaluation:
    """Film greedy episodes, and return their `Evaluation`. Needs the `plot` extra.

    Args:
        agent: Anything with `act` and `observe`. It is not changed.
        env: An environment made with `render_mode="rgb_array"`.
        path: A `.gif` or `.mp4` file.
        episodes: The number of episodes.
        seed: As for `evaluate`.
        max_steps: Cut an episode after so many steps.
        every: Keep every so many frames. The film's speed stays the same.
        scale: Resize the frames by this factor.
    """
    check_pair(agent, env)
    if not isinstance(env, gym.Env) or env.render_mode != "rgb_array":
        raise ValueError('env must be a single environment, made with render_mode="rgb_array"')
    every = checks.integer("every", every)
    fps = (env.metadata.get("render_fps") or 30) / every
    with animation(path, fps, checks.positive("scale", scale)) as add_frame:
        camera = _Camera(env, add_frame, every)
        return evaluate(agent, camera, episodes=episodes, seed=seed, max_steps=max_steps)
