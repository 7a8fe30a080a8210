"""Training in one environment, and finding the way back into an interrupted episode."""

from collections.abc import Callable, Sized
from itertools import repeat
from typing import Any

from rlcore.agents.agent import BuiltInAgent
from rlcore.protocol import Agent, State
from rlcore.running.environment import Env, first_reset, reward_value, same_value, snapshot
from rlcore.running.envs.generators import (
    check_generator_state,
    generator_state,
    set_generator_state,
)
from rlcore.running.envs.masks import MaskFinder
from rlcore.running.envs.scores import REPORT, Scorekeeper
from rlcore.running.envs.statistics import Statistics
from rlcore.running.health import Experience
from rlcore.running.history import History
from rlcore.spaces.masks import MASK
from rlcore.support import checks

LONGEST_REPLAY = 100_000
_Hook = Callable[[], bool] | None


class SingleRun:
    """Steps one environment.

    Environments can't be saved, so a `resumable` run keeps the generator's state from the start
    of the episode and up to `LONGEST_REPLAY` actions since, and replays them.
    """

    def __init__(
        self, agent: Agent, env: Env, seed: int | None, history: History, resumable: bool
    ) -> None:
        self._agent, self._env, self._history, self._seed = agent, env, history, seed
        self._resumable, self._is_reset = resumable and seed is not None, False
        self._masks, self._keeper = MaskFinder(env), Scorekeeper(env)
        self._statistics = Statistics(env)
        self._start: State | None = None
        self._actions: list[Any] = []
        """One more than `_length` while an action is chosen but not yet taken."""
        self._obs: Any = None
        self._mask: Any = None
        self._total, self._length = 0.0, 0
        self.experience = Experience(env.observation_space)
        self.agent_is_whole = True

    @property
    def is_between_episodes(self) -> bool:
        """Whether the next step begins with a reset."""
        return self._obs is None

    def advance(self, steps: int, episodes: float, signals: Sized, after_episode: _Hook) -> None:
        """Run until a total is reached, a signal waits, or `after_episode` returns True."""
        done = self._history.steps
        if len(self._actions) > self._length and done < steps and not signals:
            chosen = self._actions.pop()
            if self._play(lambda *_, **__: chosen, done + 1, episodes, (), after_episode):
                return
        self._play(self._agent.act, steps, episodes, signals, after_episode)

    def _play(
        self, act: Any, steps: int, episodes: float, signals: Sized, after_episode: _Hook
    ) -> bool:
        history, actions, seen, keeper = self._history, self._actions, self.experience, self._keeper
        observe, step, find_mask = self._agent.observe, self._env.step, self._masks.find
        obs, mask, total, done = self._obs, self._mask, self._total, history.steps
        lowest, highest, still = seen.lowest, seen.highest, not seen.moved
        began, resumable, in_agent = done - self._length, self._resumable, False
        begin = self._begin if resumable else self._reset
        self._obs = None  # as callbacks between episodes find it
        try:
            for _ in repeat(None, steps - done):
                if signals:
                    break
                if obs is None:
                    obs, mask = begin()
                in_agent = True
                action = act(obs) if mask is None else act(obs, mask=mask)
                in_agent = False
                if resumable and done - began <= LONGEST_REPLAY:
                    actions.append(action if type(action) is int else snapshot(action))
                next_obs, reward, terminated, truncated, info = step(action)
                if type(next_obs) is not int:
                    next_obs = snapshot(next_obs)

                if mask is None and MASK not in info:
                    in_agent = True
                    observe(obs, action, reward, next_obs, terminated, truncated)
                else:
                    transition = (obs, action, reward, next_obs, terminated, truncated)
                    next_mask, in_agent = find_mask(next_obs, info, terminated), True
                    observe(*transition, mask=mask, next_mask=next_mask)
                    mask = next_mask
                done += 1
                if type(reward) is not int:
                    reward = float(reward) if isinstance(reward, float) else reward_value(reward)
                if reward:
                    total += reward
                    if not lowest <= reward <= highest:
                        lowest, highest = min(lowest, reward), max(highest, reward)
                if not (terminated or truncated):
                    if still:
                        still, seen.still_steps = same_value(obs, next_obs), seen.still_steps + 1
                    obs = next_obs
                    continue

                obs, in_agent = None, False
                if keeper.expects_reports or REPORT in info:
                    score = keeper.final(info.get(REPORT), total, done - began)
                    if score is None:
                        score, restart = keeper.so_far(total, done - began), self._reset()
                        if keeper.goes_on(done - began, truncated):
                            obs, mask = restart
                            continue
                    total = score
                history.add(total, done - began)
                total, began, history.steps = 0.0, done, done
                if resumable:
                    self._forget_episode()
                if (after_episode and after_episode()) or history.episodes >= episodes:
                    return True
            in_agent = False
            return False
        finally:
            self._obs, self._mask, self._total, self._length = obs, mask, total, done - began
            seen.lowest, seen.highest, seen.moved = lowest, highest, not still
            history.steps, self.agent_is_whole = done, not in_agent

    def _begin(self) -> tuple[Any, Any]:
        if self._start is None:
            self._start = self._mark()
        return self._reset()

    def _reset(self) -> tuple[Any, Any]:
        if self._is_reset:
            obs, info = self._env.reset()
            if type(obs) is int and MASK not in info and not self._masks.has_method:
                return obs, None
            obs = snapshot(obs)
        else:
            self._keeper.leave_game()
            obs, info = first_reset(self._env, self._seed)
            self._is_reset = True
            obs = self.experience.first_obs = snapshot(obs)
        return obs, self._masks.find(obs, info)

    def _mark(self) -> State:
        """Return what an episode that began now would depend on."""
        generator = generator_state(self._env.np_random) if self._is_reset else None
        return {"generator": generator, "statistics": self._statistics.state_dict()}

    def _forget_episode(self) -> None:
        self._actions.clear()
        self._start = None

    def state_dict(self) -> State:
        """Return where the episode under way stands, or the start of one if it is too long."""
        if not self._resumable:
            return {}
        if self._length > LONGEST_REPLAY:
            return {**self._mark(), "actions": [], "length": 0, "total": 0.0, "obs": None}
        progress = {"actions": self._actions, "length": self._length, "total": self._total}
        return {**(self._start or self._mark()), **progress, "obs": self._obs}

    def check_state(self, state: State) -> None:
        """Refuse a damaged state, before anything is restored."""
        if state == {}:
            return
        if state["generator"] is not None:
            check_generator_state(state["generator"])
        self._statistics.check_state(state.get("statistics", {}))
        actions = state["actions"]
        length = checks.integer("the episode's length", state["length"], 0)
        checks.array("the episode's total", state["total"], ())
        if not isinstance(actions, list) or len(actions) - length not in (0, 1):
            raise ValueError(f"the episode under way lacks its {length} actions")
        if state["obs"] is not None and isinstance(self._agent, BuiltInAgent):
            distinct = {repr(action): action for action in actions}.values()
            if not all(map(self._agent.action_space.contains, distinct)):
                raise ValueError("the episode under way has an action outside of action_space")

    def resume(self, state: State) -> bool:
        """Return to a state if the environment gets there again, and say whether it did."""
        if not state:
            return False
        if state["generator"] is not None:
            self._reset()
            self._keeper.leave_game()
            set_generator_state(self._env.np_random, state["generator"])
        self._statistics.load_state_dict(state.get("statistics", {}))
        if state["obs"] is None or self._replay(state):
            return True
        self._keeper.leave_game()
        self._forget_episode()
        return False

    def _replay(self, state: State) -> bool:
        (obs, mask), total = self._begin(), 0.0
        for length, action in enumerate(state["actions"][: state["length"]], 1):
            obs, reward, terminated, truncated, info = self._env.step(action)
            total, mask = total + reward_value(reward), self._masks.find(obs, info, terminated)
            if terminated or truncated:
                if self._keeper.final(info.get(REPORT), total, length) is not None:
                    return False
                obs, mask = self._reset()
        if total != state["total"] or not same_value(obs, state["obs"]):
            return False
        self._obs, self._mask, self._actions = snapshot(obs), snapshot(mask), state["actions"]
        self._total, self._length = total, state["length"]
        return True
