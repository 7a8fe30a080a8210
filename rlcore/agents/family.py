"""What a family of agents implements. All else that `QTable` and `DQN` do is built on it."""

from abc import ABC, abstractmethod
from random import Random
from typing import Any, ClassVar

from rlcore.agents.curiosity import Explorer
from rlcore.agents.settings import Settings
from rlcore.agents.tally import Tally
from rlcore.protocol import Array, State
from rlcore.spaces.transitions import Reader, Trajectory, Transition, Transitions


class Family(ABC):
    """A way to learn values. Observations come as encoded rows, and actions as indices."""

    # Slots for what every step reads: they are found faster than entries of __dict__.
    __slots__ = (
        *("__dict__", "__weakref__", "_episodes", "_random", "_steps"),
        *("explorer", "explores", "tally"),
    )
    kind: ClassVar[str]
    declaration: ClassVar[type[Settings]]
    reader: Reader
    resolved: Any
    """The settings in force, as an instance of `declaration`."""
    trajectory: Trajectory
    """The one that `observe` adds to."""
    explorer: Explorer | None
    """None without curiosity, and once it has stopped."""
    explores: bool
    """Whether it tries actions for itself. Until then, it keeps to those that its data tried."""
    tally: Tally
    _random: Random
    _steps: int
    _episodes: int

    @abstractmethod
    def build(self) -> None:
        """Make the parts that `resolved` names, with nothing learnt."""

    @abstractmethod
    def adopt(self, settings: Any) -> None:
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

    @abstractmethod
    def learn(self, trajectory: Trajectory, transition: Transition) -> None:
        """Take one step, and count it."""

    @abstractmethod
    def learn_batch(self, trajectory: Trajectory, steps: Transitions) -> None:
        """Take a step of each of several copies."""

    def set_exploring(self, explores: bool) -> None:
        """Change `explores`."""
        self.explores = explores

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
