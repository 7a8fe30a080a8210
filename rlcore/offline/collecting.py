"""Writing down what an agent does in an environment."""

import math
from copy import deepcopy
from typing import Any

import numpy as np

from rlcore.agents.agent import BuiltInAgent
from rlcore.agents.exploration import choose_action
from rlcore.offline.columns import Columns
from rlcore.protocol import Agent
from rlcore.running.environment import Env, Envs, check_pair, naming_old_api, snapshot, spaces_of
from rlcore.running.envs.stage import stage
from rlcore.running.history import History
from rlcore.running.training import make_run
from rlcore.spaces import ActionCoder
from rlcore.spaces.masks import read_choices
from rlcore.support import checks


class _Chance:
    """Now and then, a random allowed action."""

    def __init__(self, agent: Any, env: Env | Envs, epsilon: float, seed: int | None) -> None:
        self._epsilon, self._space = epsilon, deepcopy(spaces_of(env)[1])
        self._actions = agent.reader.actions if isinstance(agent, BuiltInAgent) else None
        generator = np.random.default_rng(None if seed is None else [seed, 1])
        self._space.seed(int(generator.integers(2**62)))
        self._random = generator.random

    def action(self, mask: Any) -> Any:
        """Return one, or None if it is the agent's turn."""
        if self._random() >= self._epsilon:
            return None
        if mask is None:
            return self._space.sample()
        actions = self._actions = self._actions or ActionCoder(self._space)
        spans = actions.spans if actions.factored else None
        allowed = read_choices(actions, mask, "mask")
        return actions.action(choose_action([0.0] * actions.n, allowed, 1, self._random, spans))


class _Recorder:
    """Plays an agent's greedy actions and teaches it nothing. Each stream adds a list of steps."""

    def __init__(self, agent: Any, chance: _Chance, streams: list[list[Any]]) -> None:
        self._agent, self._chance, self._streams = agent, chance, streams
        self._steps: list[Any] = []
        streams.append(self._steps)

    def act(self, obs: Any, *, greedy: bool = False, mask: Any = None) -> Any:
        if (action := self._chance.action(mask)) is not None:
            return action
        return self._agent.act(obs, greedy=True, **{} if mask is None else {"mask": mask})

    def observe(self, *step: Any, mask: Any = None, next_mask: Any = None) -> None:
        self._steps.append(snapshot((*step, mask, next_mask)))

    def stream(self) -> "_Recorder":
        own = self._agent.stream() if hasattr(self._agent, "stream") else self._agent
        return _Recorder(own, self._chance, self._streams)


def play(
    agent: Agent, env: Env | Envs, steps: Any, episodes: Any, epsilon: Any, seed: Any
) -> dict[str, Any]:
    """Return the keywords of a `Dataset`. See `Dataset.collect`."""
    check_pair(agent, env)
    if steps is None and episodes is None:
        raise ValueError("give steps or episodes, so that the log has an end")
    steps = math.inf if steps is None else checks.integer("steps", steps)
    episodes = math.inf if episodes is None else checks.integer("episodes", episodes)
    seed, history = checks.seed(seed), History()
    streams: list[list[Any]] = []
    chance = _Chance(agent, env, checks.number("epsilon", epsilon, 0, 1), seed)
    recorder: Any = _Recorder(agent, chance, streams)
    with stage(env, seed is not None) as place, naming_old_api():
        run = make_run(recorder, place, seed, history, steps, resumable=False)
        while not history.has_reached(steps, episodes):
            run.advance(int(min(steps, history.steps + 2**20)), episodes, (), None)
    rows = (step for stream in streams for step in stream)
    columns: dict[str, Any] = dict(
        zip(Columns._fields, map(list, zip(*rows, strict=True)), strict=True)
    )
    for end in np.cumsum([len(stream) for stream in streams if stream]):
        columns["truncated"][end - 1] = True
    return columns
