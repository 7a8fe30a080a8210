"""The DQN agent: what to store, when to learn and how to act."""

import math
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from gymnasium import Space

from rlcore import rules
from rlcore.agents.agent import BuiltInAgent
from rlcore.agents.deep.backends import choose_backend, make_learner
from rlcore.agents.deep.heads.settings import Distribution
from rlcore.agents.deep.presets import resolve
from rlcore.agents.deep.sampler import make_sampler
from rlcore.agents.deep.scaling import Scaling
from rlcore.agents.deep.settings import CLASSIC, DEFAULT, Settings
from rlcore.agents.exploration import best_action
from rlcore.protocol import Array, State
from rlcore.replay.priorities import Prioritized
from rlcore.replay.ring import Ring, no_open_steps
from rlcore.schedules import Setting, current
from rlcore.spaces.transitions import Reader, Trajectory, Transition, Transitions
from rlcore.support import checks

if TYPE_CHECKING:
    import torch

    from rlcore.agents.deep.pytorch.learner import TorchLearner

_AVERAGE_WARM_UP = 10
_NOTHING_SEEN: tuple[int, Array, Array] = -1, np.empty(0), np.empty(0)


class DQN(BuiltInAgent):
    """A deep Q-network (Mnih et al. 2015) whose defaults need no tuning.

    A keyword left at `None` takes the preset's value, adapted to the keywords given.

    Args:
        observation_space: Any nesting of `Box`, `Discrete`, `MultiDiscrete`, `MultiBinary`,
            `Tuple` and `Dict`.
        action_space: A `Discrete`, `MultiDiscrete` or `MultiBinary`.
        hidden: The widths of the built-in network's hidden layers. For an image, they follow
            the convolutions.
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
        double: Let the online network choose the next action, and the target network value it.
        dueling: Learn a state's value and each action's advantage as separate outputs.
        prioritized: `True` or a `Prioritized`, to replay large errors more often.
        distribution: `"categorical"`, `"quantile"`, a `Categorical` or a `Quantile`, to learn the
            distribution of returns.
        noisy: Explore through learnt noise in the dense layers. `epsilon` is then 0 by default.
        backend: `"fused"` (compiled; multilayer networks on the CPU, without a distribution or
            noise), `"torch"`, or `"auto"` for the first of the two that applies.
        device: A torch device. On the torch backend, `"auto"` moves a network of a million
            parameters or more to CUDA if there is one, and leaves any other where it is.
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
        double: bool = False,
        dueling: bool = False,
        prioritized: bool | Prioritized = False,
        distribution: str | Distribution | None = None,
        noisy: bool = False,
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
            "double": double,
            "dueling": dueling,
            "prioritized": prioritized,
            "distribution": distribution,
            "noisy": noisy,
        }
        reader = Reader(observation_space, action_space)
        settings = resolve(self._preset, keywords, reader, network is not None, backend == "fused")
        self._build(reader, settings, network, backend, device, seed)

    def _build(
        self,
        reader: Reader,
        settings: Settings,
        network: "torch.nn.Module | None",
        backend: str,
        device: "str | torch.device",
        seed: int | None = None,
    ) -> None:
        self._settings, reader.gamma = settings, settings.gamma
        super().__init__(reader, settings.epsilon, seed)
        self._trajectory = self.new_trajectory()
        self._backend, self._device = choose_backend(backend, device, settings), device
        generator = np.random.default_rng(self._seed)
        self._replay = Ring(reader, settings.buffer_size, "buffer_size", generator)
        self._sampler = make_sampler(settings, self._replay)
        self.scaling = Scaling(settings, reader.observations)
        self.learner = make_learner(
            self._backend, device, settings, reader, self.scaling, network, generator
        )
        self._cuts = settings.cut_returns and settings.n_step > 1
        self._last_values = _NOTHING_SEEN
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
    def rainbow(
        cls, observation_space: Space[Any], action_space: Space[Any], **keywords: Any
    ) -> Self:
        """The default agent with the parts of Rainbow (Hessel et al. 2018), and the same keywords.

        It is double, dueling, prioritized, categorical and, without a `network`, noisy.
        """
        parts = {"double": True, "dueling": True, "prioritized": True}
        more = {"distribution": "categorical", "noisy": keywords.get("network") is None}
        return cls._from_preset(DEFAULT, observation_space, action_space, **parts | more | keywords)

    @classmethod
    def _from_preset(cls, preset: Settings, *spaces: Space[Any], **keywords: Any) -> Self:
        agent = cls.__new__(cls)
        agent._preset = preset
        cls.__init__(agent, *spaces, **keywords)
        return agent

    @property
    def network(self) -> "torch.nn.Module":
        """The module being trained, current on every backend."""
        return self.learner.network

    @property
    def backend(self) -> str:
        """`"fused"` or `"torch"`."""
        return self._backend

    def return_distribution(self, obs: Any) -> tuple[Array, Array]:
        """Return `(returns, probabilities)`, each with a row for each action.

        The returns rise, in the reward's own units, and each row's mean is its `q_values`. It
        needs an agent with a `distribution`.
        """
        if self._settings.distribution is None:
            raise ValueError('this agent learns only means; build it with distribution="quantile"')
        state = self.reader.obs(obs)
        parts = cast("TorchLearner", self.learner).distribution(state[None], self.is_averaged)
        returns, probabilities = (part[0].astype(np.float64) for part in parts)
        returns /= self.scaling.reward_scale
        narrowing = self._q_values(state, None) - (returns * probabilities).sum(-1)
        return np.sort(returns) + narrowing[:, None], probabilities  # learnt quantiles may cross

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
        transition = self.reader.transition(
            self._trajectory, obs, action, reward, next_obs, terminated, truncated, mask, next_mask
        )
        self.learn(self._trajectory, transition)

    def learn(self, trajectory: Trajectory, transition: Transition) -> None:
        obs, action, reward, _, _, ended, mask, _ = transition
        joins = not self._cuts or self._is_greedy(obs, action, mask)
        self._replay.add(trajectory.pending, transition, joins)
        if self.scaling.active:
            self.scaling.track(obs[None], np.array([reward]))
        self._advance(ended, self._replay.added)

    def learn_batch(self, trajectory: Trajectory, steps: Transitions) -> None:
        if self._cuts and self.learner.updates:
            values = rules.masked(self._latest_values(steps.obs), steps.mask)
            joins = values.argmax(-1) == steps.action
        else:
            joins = np.full(len(steps.action), not self._cuts)
        first = self._replay.added + 1
        self._replay.add_batch(trajectory.pending, steps, joins)
        if self.scaling.active:
            self.scaling.track(steps.obs, steps.reward)
        for stored, ended in enumerate(steps.ended.tolist(), first):
            self._advance(ended, stored)

    def new_trajectory(self, copies: int = 1) -> Trajectory:
        return Trajectory(no_open_steps(copies, self._settings.n_step))

    def _is_greedy(self, obs: Array, action: int, mask: Array | None) -> bool:
        """Only such a step may extend earlier returns, which exploration would bias."""
        if not self.learner.updates:
            return False
        return best_action(self._latest_values(obs[None]).tolist()[0], mask, None) == action

    def _latest_values(self, rows: Array) -> Array:
        """Return the online network's values, which `act` has usually just computed."""
        steps, seen, values = self._last_values
        if steps == self._steps and seen.tobytes() == rows.tobytes():
            return values
        return self.learner.values(rows, False)

    def _advance(self, ended: bool, stored: int) -> None:
        settings = self._settings
        self._steps += 1
        self._episodes += ended
        if stored >= settings.learning_starts and self._steps % settings.train_every == 0:
            self._update()
        if settings.target_every and self._steps % settings.target_every == 0:
            self.learner.copy_to_target()

    def _update(self) -> None:
        settings, learner = self._settings, self.learner
        if settings.reward_size:
            factor = self.scaling.adapt_reward_scale()
            if factor != 1 and settings.hidden is not None and learner.updates:
                learner.scale_outputs(factor)  # keeps the values (van Hasselt et al. 2016)
        average_rate = settings.average_rate
        if average_rate:  # a young average forgets faster, or the initial weights would linger
            average_rate = max(
                average_rate, _AVERAGE_WARM_UP / (_AVERAGE_WARM_UP + learner.updates)
            )
        learning_rate = current(settings.learning_rate, self._steps, self._episodes)
        rates = (learning_rate, settings.target_rate, average_rate)
        silent = self.scaling.silent_steps if settings.longest_silence else 0
        self._sampler.draw(silent, self._steps, self._episodes)
        loss, value = self._sampler.teach(learner, rates)
        if self._tally is not None:
            self._tally.add(loss, value / self.scaling.reward_scale)

    def _preferences(self, state: Array, greedy: bool) -> list[float]:
        values: list[float] = self._batch_preferences(state[None], greedy).tolist()[0]
        if not math.isfinite(sum(values)):
            raise ValueError(f"the network's values are not finite: {values}")
        return values

    def _batch_preferences(self, rows: Array, greedy: bool) -> Array:
        if greedy:
            return self.learner.values(rows, self.is_averaged)
        if self._settings.noisy:
            return self.learner.values(rows, False, self._random.getrandbits(32))
        values = self.learner.values(rows, False)
        self._last_values = self._steps, rows, values
        return values

    @property
    def is_averaged(self) -> bool:
        return self._settings.average_rate > 0 and self.learner.updates > 0

    def _q_values(self, state: Array, mask: Array | None) -> Array:
        values = np.array(self._preferences(state, True))
        if self.learner.updates:
            values = rules.narrow_gaps(values, self._settings.advantage)
        returns: Array = rules.masked(values / self.scaling.reward_scale, mask)
        return returns

    def describe_learning(self) -> State:
        description = {"kind": "DQN", "settings": self._settings.describe()}
        if self._settings.hidden is None:
            from rlcore.agents.deep.pytorch.model import tensors_of

            shapes = {name: tuple(t.shape) for name, t in tensors_of(self.network).items()}
            return {**description, "network": shapes}
        return description

    def _learning_state(self, replay: bool) -> State:
        return {
            "backend": self._backend,
            "scaling": self.scaling.state_dict(with_rows=replay),
            "learner": self.learner.state_dict(),
            "replay": self._replay.state_dict(with_rows=replay),
            "open_steps": (self._trajectory if replay else self.new_trajectory()).pending,
            **self._sampler.state_dict(with_rows=replay),
        }

    def _load_learning(self, state: State) -> None:
        self._replay.load_state_dict(state["replay"])
        self._sampler.load_state_dict(state)
        self.learner.load_state_dict(state["learner"])
        self.scaling.load_state_dict(state["scaling"])
        pending = self._trajectory.pending
        pending[...] = checks.finite_array("open_steps", state["open_steps"], pending.shape)
        self._last_values = _NOTHING_SEEN

    def options(self) -> dict[str, Any]:
        own_network = self._settings.hidden is None
        return {"network": self.network if own_network else None, "device": self._device}

    def _rebuild(self, spaces: list[Space[Any]], state: State, **options: Any) -> None:
        settings = Settings.from_description(state["description"]["settings"])
        if settings.hidden is None and options["network"] is None:
            raise ValueError("it was saved with your own network; pass one as network=")
        if settings.hidden is not None and options["network"] is not None:
            raise ValueError("it was saved with the built-in network, so network must be None")
        backend = options.get("backend", "auto")
        if backend == "auto" and state["learning"]["backend"] == "torch":
            backend = "torch"
        self._build(
            Reader(spaces[0], spaces[1]), settings, options["network"], backend, options["device"]
        )
