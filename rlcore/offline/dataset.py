"""A log of past decisions."""

import zlib
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium import Space

from rlcore import rules
from rlcore.offline.collecting import play
from rlcore.offline.columns import Columns, chunks, joined, nested, read_columns
from rlcore.protocol import Agent, Array
from rlcore.running.environment import Env, Envs, spaces_of
from rlcore.spaces import ObservationCoder
from rlcore.spaces.masks import own_mask, read_choices, read_mask
from rlcore.spaces.transitions import Reader, Transitions
from rlcore.support import checks


def _column(name: str, meaning: str) -> Any:
    return property(lambda dataset: dataset.column(name), doc=meaning)


class Dataset:
    """Transitions in the order in which they happened, checked and copied.

    Each keyword is a column with a row for each call of `observe`, in any form that `predict`
    takes. Where `obs` differs from the last `next_obs`, the episode counts as truncated there.
    """

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any,
        mask: Any = None,
        next_mask: Any = None,
    ) -> None:
        coders = ObservationCoder(observation_space), ObservationCoder(action_space, "action_space")
        given = obs, action, reward, next_obs, terminated, truncated, mask, next_mask
        self._keep(
            coders, read_columns(*coders, dict(zip(Columns._fields, given, strict=True))), {}
        )

    def _keep(self, coders: Any, columns: Columns, labels: Mapping[Any, list[Any]]) -> Self:
        self._coders, self._columns = coders, columns
        self.observation_space: Space[Any] = coders[0].space
        self.action_space: Space[Any] = coders[1].space
        self.labels = labels
        """For each column of text in a frame, the labels of the numbers 0, 1, 2 and so on."""
        obs, _, _, next_obs, terminated, truncated, *_ = columns
        if not len(obs):
            raise ValueError("the log has no rows")
        for span in chunks(len(obs) - 1, obs.shape[1]):
            truncated[span] |= (next_obs[span] != obs[span.start + 1 : span.stop + 1]).any(1)
        truncated[-1] = True
        truncated &= ~terminated
        self._ends = np.flatnonzero(terminated | truncated) + 1
        nested(lambda array: array.setflags(write=False), tuple(columns))
        return self

    @classmethod
    def _of(cls, coders: Any, columns: Columns, labels: Mapping[Any, list[Any]]) -> Self:
        return cls._keep(cls.__new__(cls), coders, columns, labels)

    @classmethod
    def from_frame(
        cls,
        frame: Any,
        observation_space: Space[Any] | None = None,
        action_space: Space[Any] | None = None,
        *,
        obs: Any,
        action: Any,
        reward: Any,
        episode: Any = None,
        order: Any = None,
        next_obs: Any = None,
        terminated: Any = None,
        truncated: Any = None,
        mask: Any = None,
        next_mask: Any = None,
    ) -> Self:
        """Read a pandas DataFrame with a row for each step. Each keyword names one or more columns.

        Args:
            frame: The table.
            observation_space: By default, a `Box` around columns of numbers, and a `Discrete` or
                `MultiDiscrete` for text, bools and categoricals. A mix is a `Dict` of the columns.
            action_space: By default the same, except that whole numbers are discrete too.
            obs: What was known before the decision. For a `Dict`, its keys, or a dict from those
                to columns.
            action: The decision.
            reward: What it earned. Several columns are added up.
            episode: Tells apart episodes, whose rows may be interleaved.
            order: Numbers, times or ISO dates that sort each episode. By default, the rows do.
            next_obs: By default, the episode's next row. Its last row then only gives that
                observation, unless it is `terminated`.
            terminated: Whether nothing could follow the row. An episode that stops without it is
                truncated.
            truncated: Whether the record of the episode stops after the row.
            mask: A flag for each action that was allowed.
            next_mask: The same after the step. Without `next_obs`, it is the next row's `mask`.
        """
        from rlcore.offline.cells import Cells
        from rlcore.offline.frames import find_space, read_frame

        if not len(cells := Cells(frame)):
            raise ValueError("frame has no rows")
        if observation_space is None:
            observation_space = find_space(cells, obs, "obs", next_obs)
            if hasattr(observation_space, "keys") and not isinstance(next_obs, Mapping | None):
                next_obs = dict(zip(obs, next_obs, strict=False))
        if action_space is None:
            action_space = find_space(cells, action, "action")
        coders = ObservationCoder(observation_space), ObservationCoder(action_space, "action_space")
        given = obs, action, reward, next_obs, terminated, truncated, mask, next_mask
        names = dict(zip(Columns._fields, given, strict=True), episode=episode, order=order)
        return cls._of(coders, read_frame(cells, *coders, names), cells.labels)

    @classmethod
    def from_minari(cls, dataset: Any) -> Self:
        """Read a `minari.MinariDataset`, with the masks in its infos if it has them."""
        if not hasattr(dataset, "iterate_episodes"):
            raise TypeError(f"dataset must come from minari.load_dataset, not be {dataset!r}")
        episodes = []
        for each in dataset.iterate_episodes():
            seen = each.observations, own_mask(each.infos or {})
            (obs, mask), (next_obs, next_mask) = (
                nested(lambda array, span=span: array[span], seen)
                for span in (slice(-1), slice(1, None))
            )
            stops = np.logical_or(each.truncations, np.arange(len(each)) == len(each) - 1)
            step = obs, each.actions, each.rewards, next_obs, each.terminations, stops
            episodes.append(dict(zip(Columns._fields, (*step, mask, next_mask), strict=True)))
        if not episodes:
            raise ValueError("dataset has no episodes")
        return cls(dataset.observation_space, dataset.action_space, **joined(episodes))

    @classmethod
    def collect(
        cls,
        agent: Agent,
        env: Env | Envs,
        *,
        steps: int | None = None,
        episodes: int | None = None,
        epsilon: float = 0.0,
        seed: int | None = None,
    ) -> Self:
        """Log any agent's greedy play, with a share `epsilon` of random actions. None is learnt."""
        return cls(*spaces_of(env), **play(agent, env, steps, episodes, epsilon, seed))

    obs = _column("obs", "The observations, batched as a vector environment does it.")
    action = _column("action", "The actions, likewise.")
    reward = _column("reward", "The rewards.")
    next_obs = _column("next_obs", "The observations that followed.")
    terminated = _column("terminated", "Whether nothing could follow each row.")
    truncated = _column("truncated", "Whether its episode stops there for another reason.")
    mask = _column("mask", "The masks, or None.")
    next_mask = _column("next_mask", "Those of `next_obs`, or None.")

    def __len__(self) -> int:
        return len(self._columns.obs)

    def __repr__(self) -> str:
        return f"<Dataset of {len(self._ends):,} episodes and {len(self):,} steps>"

    @property
    def lengths(self) -> Array:
        """Each episode's number of steps."""
        return np.diff(self._ends, prepend=0)

    @property
    def returns(self) -> Array:
        """Each episode's sum of rewards."""
        return np.add.reduceat(self._columns.reward, self._ends - self.lengths)

    def split(self, share: float, *, seed: int | None = None) -> tuple[Self, Self]:
        """Return a random `share` of the episodes, and the rest."""
        share, count = checks.number("share", share, 0, 1), len(self._ends)
        if not 0 < round(share * count) < count:
            raise ValueError(f"share={share} of {count:,} episodes leaves one side without any")
        ranks = np.random.default_rng(checks.seed(seed)).permutation(count)
        is_first = np.repeat(ranks < round(share * count), self.lengths)
        return self.part(is_first), self.part(~is_first)

    # For rlcore's own use; without docstrings, the reference leaves them out.

    def part(self, rows: Array) -> Self:
        return self._of(self._coders, self._columns.take(rows), self.labels)

    def column(self, name: str, rows: Any = slice(None)) -> Any:
        coder = {"obs": self._coders[0], "next_obs": self._coders[0], "action": self._coders[1]}
        values = nested(lambda array: array[rows], getattr(self._columns, name))
        return coder[name].restore(values) if name in coder else values

    @cached_property
    def fingerprint(self) -> int:
        sums: list[int] = []
        nested(
            lambda array: sums.append(zlib.crc32(np.ascontiguousarray(array).data)),
            (*self._columns,),
        )
        return len(self) << 32 | zlib.crc32(np.array(sums).data)

    def encoded(self, reader: Reader, rows: Any) -> Transitions:
        obs, _, reward, next_obs, terminated, truncated, *given = self._columns.take(rows)
        batch, ended, masks = (len(reward),), terminated | truncated, []
        for name, mask, end in zip(("mask", "next_mask"), given, (obs, next_obs), strict=True):
            if mask is None and type(reader.observations.tree) is dict:
                mask = own_mask(self._coders[0].restore(end))
            read = read_choices if name == "mask" else read_mask
            masks.append(None if mask is None else read(reader.actions, mask, name, batch))
        if masks[1] is not None:
            is_stuck: Any = ~masks[1].any(1)  # a state that allows no action has no future
            if (is_stuck & ~ended).any():
                raise ValueError("next_mask allows no action in a row that ends no episode")
            terminated, masks[1] = terminated | is_stuck, masks[1] | is_stuck[:, None]
        return Transitions(
            obs.astype(reader.observations.dtype),
            reader.actions.read(self.column("action", rows), "action", batch),
            reward.copy(),
            rules.discount(reader.gamma, terminated),
            next_obs.astype(reader.observations.dtype),
            ended,
            masks[0],
            masks[1],
            np.zeros(batch, np.int64),
        )


def check_dataset(dataset: Any) -> None:
    """Refuse what is none."""
    if not isinstance(dataset, Dataset):
        raise TypeError(
            f"dataset must be a Dataset, not a {type(dataset).__name__}; see Dataset.from_frame"
        )
