"""What a family of agents implements. All else that `QTable` and `DQN` do is built on it."""

from abc import ABC, abstractmethod
from random import Random
from typing import Any, ClassVar

from rlcore.agents.curiosity import Explorer
from rlcore.agents.settings import Settings
from rlcore.agents.subclasses import protect
from rlcore.agents.tally import Tally
from rlcore.protocol import Array, State
from rlcore.spaces.transitions import Reader, Trajectory, Transition, Transitions


class Family(ABC):
    """A way to learn values. Observations come as encoded rows, and actions as indices."""

    # Slots for what every step reads: they are found faster than entries of __dict__.
    __slots__ = (
        *("__dict__", "__weakref__", "_episodes", "_random", "_steps"),
        *("_explorer", "_explores", "_trajectory", "reader", "resolved", "tally"),
    )
    kind: ClassVar[str]
    declaration: ClassVar[type[Settings]]
    _values_key: ClassVar[str]
    """The entry of `learning_state` that holds the table or the weights."""
    reader: Reader
    resolved: Any
    """The settings in force, as an instance of `declaration`."""
    _trajectory: Trajectory
    """The one that `observe` adds to."""
    _explorer: Explorer | None
    """None without curiosity, and once it has stopped."""
    _explores: bool
    """Whether it tries actions for itself. Until then, it keeps to those that its data tried."""
    tally: Tally
    _random: Random
    _steps: int
    _episodes: int

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        protect(cls)

    def _set_reserved(self, **attributes: Any) -> None:
        """Assign what other modules read, and a subclass therefore may not assign."""
        for name, value in attributes.items():
            object.__setattr__(self, name, value)

    @abstractmethod
    def _build(self) -> None:
        """Make the parts that `resolved` names, with nothing learnt."""

    @abstractmethod
    def _adopt(self, settings: Any) -> None:
        """Get ready for changed settings, which then become `resolved`. Or raise, unchanged."""

    @abstractmethod
    def preferences(self, rows: Array, greedy: bool) -> Array:
        """Return what ranks each row's actions: in training, or in the order of `q_values`."""

    @abstractmethod
    def preferences_of(self, state: Any, greedy: bool) -> list[float]:
        """Return the same for one encoded observation, sooner."""

    def as_returns(self, preferences: Array) -> Array:
        """Turn greedy preferences into returns."""
        return preferences

    @abstractmethod
    def new_trajectory(self, copies: int = 1) -> Trajectory:
        """Return room for what is pending in so many streams of experience."""

    def rejoin(self, trajectory: Trajectory) -> None:  # noqa: B027
        """Serve a trajectory that was copied with this agent, which may not be restored yet."""

    @abstractmethod
    def _learn(self, trajectory: Trajectory, transition: Transition) -> None:
        """Take one step, and count it."""

    @abstractmethod
    def _learn_batch(self, trajectory: Trajectory, steps: Transitions) -> None:
        """Take a step of each of several copies."""

    def set_exploring(self, explores: bool) -> None:
        """Change `_explores`."""
        self._explores = explores

    def note_log(self, steps: int, episodes: int) -> None:
        """Count a log that is being fitted, and keep to it."""
        self._steps, self._episodes = self._steps + steps, self._episodes + episodes
        self.set_exploring(False)

    @abstractmethod
    def take_values(self, source: Any) -> None:
        """Copy all that gives another agent of the family its values."""

    @abstractmethod
    def learning_state(self, replay: bool) -> State:
        """Return all that was learnt and stored, sharing its arrays."""

    @abstractmethod
    def load_learning_state(self, state: State) -> None:
        """Invert `learning_state`, after checking all that a kernel will trust."""

    @staticmethod
    @abstractmethod
    def from_format_1(state: State) -> State:
        """Return a whole state of format 1 in today's form."""

    def describe_network(self) -> State | None:
        """Return the shapes in a user's own network, if there is one."""
        return None
