"""The DQN agent: what to store, when to learn and how to act."""

import math
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from gymnasium import Space

from rlcore import checks, rules
from rlcore.agents.common import BuiltInAgent
from rlcore.agents.deep.backends import choose_backend, make_learner
from rlcore.agents.deep.scaling import Scaling
from rlcore.agents.deep.settings import (
    CLASSIC,
    DEFAULT,
    Settings,
    resolve,
)
from rlcore.exploration import best_action
from rlcore.protocol import Array, State
from rlcore.replay.ring import Ring, no_open_steps
from rlcore.schedules import Setting, build_settings, current, describe_settings
from rlcore.transitions import Reader, Trajectory, Transition, Transitions

if TYPE_CHECKING:
    import torch

_AVERAGE_WARM_UP = 10


class DQN(BuiltInAgent):
    """A deep Q-network (Mnih et al. 2015) whose defaults need no tuning.

    A keyword left at `None` takes the preset's value, adapted to the keywords given.

    Args:
        observation_space: Any nesting of `Box`, `Discrete`, `MultiDiscrete`, `MultiBinary`,
            `Tuple` and `Dict`.
        action_space: A `Discrete`, `MultiDiscrete` or `MultiBinary`.
        hidden: The widths of the built-in network's hidden layers.
        network: Your own module in place of the built-in one. It is trained in place.
        learning_rate: Adam's step size: a number or a schedule.
        gamma: The discount, in [0, 1].
        epsilon: The chance of a random action: a number or a schedule.
        batch_size: Transitions in each update.
        buffer_size: Transitions that the replay keeps. The default takes at most 1 GiB.
        learning_starts: Transitions to collect before the first update.
        train_every: Transitions for each update.
        n_step: The most rewards in a target before it bootstraps.
        target_every: Copy the weights to the target network every so many transitions.
        target_rate: Or move the target network this far towards them after each update.
        backend: `"fused"` (compiled; the built-in network on the CPU), `"torch"`, or `"auto"`
            for the first of the two that applies.
        device: A torch device. `"auto"` is the one that `network` is on, or else the CPU.
        seed: Seeds the weights, exploration and sampling.
    """

    _preset = DEFAULT

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        hidden: tuple[int, ...] | None = None,
        network: "torch.nn.Module | None" = None,
        learning_rate: Setting | None = None,
        gamma: float | None = None,
        epsilon: Setting | None = None,
        batch_size: int | None = None,
        buffer_size: int | None = None,
        learning_starts: int | None = None,
        train_every: int | None = None,
        n_step: int | None = None,
        target_every: int | None = None,
        target_rate: float | None = None,
        backend: str = "auto",
        device: "str | torch.device" = "auto",
        seed: int | None = None,
    ) -> None:
        keywords = {
            "hidden": hidden,
            "learning_rate": learning_rate,
            "gamma": gamma,
            "epsilon": epsilon,
            "batch_size": batch_size,
            "buffer_size": buffer_size,
            "learning_starts": learning_starts,
            "train_every": train_every,
            "n_step": n_step,
            "target_every": target_every,
            "target_rate": target_rate,
        }
        reader = Reader(observation_space, action_space)
        self._settings = settings = resolve(self._preset, keywords, reader, network is not None)
        reader.gamma = settings.gamma
        super().__init__(reader, settings.epsilon, seed)
        self._trajectory = self._new_trajectory()
        self._backend, self._device = choose_backend(backend, device, network), device
        generator = np.random.default_rng(self._seed)
        self._replay = Ring(reader, settings.buffer_size, "buffer_size", generator)
        self._slots = np.empty(settings.batch_size, np.int64)
        self._scaling = Scaling(settings, reader.observations)
        self._learner = make_learner(
            self._backend, device, settings, reader, self._scaling, network, generator
        )
        self._cuts = settings.cut_returns and settings.n_step > 1
        self._last_preferences: tuple[int, Array, list[float]] = -1, np.empty(0), []
        self._finish_building()

    @classmethod
    def classic(
        cls, observation_space: Space[Any], action_space: Space[Any], **keywords: Any
    ) -> Self:
        """The textbook algorithm, with the same keywords. Its defaults never change.

        A plain ReLU network, one-step targets, the Huber loss, Adam, a copied target network and
        ε-greedy exploration, with nothing normalised.
        """
        return cls._from_preset(CLASSIC, observation_space, action_space, **keywords)

    @classmethod
    def _from_preset(cls, preset: Settings, *spaces: Space[Any], **keywords: Any) -> Self:
        agent = cls.__new__(cls)
        agent._preset = preset
        cls.__init__(agent, *spaces, **keywords)
        return agent

    @property
    def network(self) -> "torch.nn.Module":
        """The module being trained, current on every backend."""
        return self._learner.network

    @property
    def backend(self) -> str:
        """`"fused"` or `"torch"`."""
        return self._backend

    def observe(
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
        """Store the transition, and update the network if it is time to."""
        transition = self._reader.transition(
            self._trajectory, obs, action, reward, next_obs, terminated, truncated, mask, next_mask
        )
        self._learn(self._trajectory, transition)

    def _learn(self, trajectory: Trajectory, transition: Transition) -> None:
        obs, action, reward, _, _, ended, mask, _ = transition
        joins = not self._cuts or self._is_greedy(obs, action, mask)
        self._replay.add(trajectory.pending, transition, joins)
        if self._scaling.active:
            self._scaling.track(obs[None], np.array([reward]))
        self._advance(ended, self._replay.added)

    def _learn_batch(self, trajectory: Trajectory, steps: Transitions) -> None:
        if self._cuts and self._learner.updates:
            values = rules.masked(self._batch_preferences(steps.obs, False), steps.mask)
            joins = values.argmax(-1) == steps.action
        else:
            joins = np.full(len(steps.action), not self._cuts)
        first = self._replay.added + 1
        self._replay.add_batch(trajectory.pending, steps, joins)
        if self._scaling.active:
            self._scaling.track(steps.obs, steps.reward)
        for stored, ended in enumerate(steps.ended.tolist(), first):
            self._advance(ended, stored)

    def _new_trajectory(self, copies: int = 1) -> Trajectory:
        return Trajectory(no_open_steps(copies, self._settings.n_step))

    def _is_greedy(self, obs: Array, action: int, mask: Array | None) -> bool:
        """Only such a step may extend earlier returns, which exploration would bias."""
        if not self._learner.updates:
            return False
        steps, seen, values = self._last_preferences
        if steps != self._steps or (seen is not obs and seen.tobytes() != obs.tobytes()):
            values = self._preferences(obs, False)
        return best_action(values, mask, None) == action

    def _advance(self, ended: bool, stored: int) -> None:
        settings = self._settings
        self._steps += 1
        self._episodes += ended
        if stored >= settings.learning_starts and self._steps % settings.train_every == 0:
            self._update()
        if settings.target_every and self._steps % settings.target_every == 0:
            self._learner.copy_to_target()

    def _update(self) -> None:
        settings, learner = self._settings, self._learner
        if settings.reward_size:
            factor = self._scaling.adapt_reward_scale()
            if factor != 1 and settings.hidden is not None and learner.updates:
                learner.scale_outputs(factor)  # keeps the values (van Hasselt et al. 2016)
        average_rate = settings.average_rate
        if average_rate:  # a young average forgets faster, or the initial weights would linger
            average_rate = max(
                average_rate, _AVERAGE_WARM_UP / (_AVERAGE_WARM_UP + learner.updates)
            )
        learning_rate = current(settings.learning_rate, self._steps, self._episodes)
        rates = (learning_rate, settings.target_rate, average_rate)
        self._replay.draw(self._slots, self._oldest_step() if settings.longest_silence else 0)
        loss, value = learner.update(self._replay.rows, self._slots, rates)
        if self._tally is not None:
            self._tally.add(loss, value / self._scaling.reward_scale)

    def _oldest_step(self) -> int:
        """After a long wait for the first reward, each new step retires one of that wait.

        If rewards only began late, those steps would contradict all later ones for ever.
        """
        silent, settings = self._scaling.silent_steps, self._settings
        if silent <= settings.longest_silence:
            return 0
        return max(0, min(silent - settings.n_step, self._replay.added - silent))

    def _preferences(self, state: Array, greedy: bool) -> list[float]:
        values: list[float] = self._batch_preferences(state[None], greedy).tolist()[0]
        if not math.isfinite(sum(values)):
            raise ValueError(f"the network's values are not finite: {values}")
        if not greedy:
            self._last_preferences = self._steps, state, values  # saves `observe` a forward pass
        return values

    def _batch_preferences(self, rows: Array, greedy: bool) -> Array:
        averaged = greedy and self._settings.average_rate > 0 and self._learner.updates > 0
        return self._learner.values(rows, averaged)

    def _q_values(self, state: Array, mask: Array | None) -> Array:
        values = np.array(self._preferences(state, True))
        if self._learner.updates:
            values = rules.narrow_gaps(values, self._settings.advantage)
        returns: Array = rules.masked(values / self._scaling.reward_scale, mask)
        return returns

    def _describe_learning(self) -> State:
        description = {"kind": "DQN", "settings": describe_settings(self._settings)}
        if self._settings.hidden is None:
            tensors = (*self.network.named_parameters(), *self.network.named_buffers())
            shapes = {name: tuple(tensor.shape) for name, tensor in tensors}
            return {**description, "network": shapes}
        return description

    def _learning_state(self, replay: bool) -> State:
        return {
            "backend": self._backend,
            "scaling": self._scaling.state_dict(),
            "learner": self._learner.state_dict(),
            "replay": self._replay.state_dict(with_rows=replay),
            "open_steps": (self._trajectory if replay else self._new_trajectory()).pending,
        }

    def _load_learning(self, state: State) -> None:
        self._replay.load_state_dict(state["replay"])
        self._learner.load_state_dict(state["learner"])
        self._scaling.load_state_dict(state["scaling"])
        pending = self._trajectory.pending
        pending[...] = checks.finite_array("open_steps", state["open_steps"], pending.shape)
        self._last_preferences = -1, np.empty(0), []

    def _options(self) -> dict[str, Any]:
        own_network = self._settings.hidden is None
        return {"network": self.network if own_network else None, "device": self._device}

    def _rebuild(self, spaces: list[Space[Any]], state: State, **options: Any) -> None:
        self._preset = settings = Settings(**build_settings(state["description"]["settings"]))
        if settings.hidden is None and options["network"] is None:
            raise ValueError("it was saved with your own network; pass one as network=")
        if settings.hidden is not None and options["network"] is not None:
            raise ValueError("it was saved with the built-in network, so network must be None")
        if options.get("backend", "auto") == "auto" and state["learning"]["backend"] == "torch":
            options["backend"] = "torch"
        DQN.__init__(self, *spaces, buffer_size=settings.buffer_size, **options)
