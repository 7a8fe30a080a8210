"""What an agent is."""

import os
from typing import Any, Protocol, runtime_checkable

from numpy.typing import NDArray

Array = NDArray[Any]
FilePath = str | os.PathLike[str]
State = dict[str, Any]
"""Nested dicts, lists, plain values and arrays: what a file can hold."""


@runtime_checkable
class Agent(Protocol):
    """Anything with these two methods works with `train` and `evaluate`.

    The mask keywords are passed only when the environment has an action mask.
    """

    def act(self, obs: Any, *, greedy: bool = False, mask: Any = None) -> Any:
        """Choose an action. With `greedy`, choose the best known one and change nothing."""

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
        """Learn from one transition, whoever chose its action."""


@runtime_checkable
class Stateful(Protocol):
    """An agent or callback that can take part in a checkpoint."""

    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State) -> None: ...
