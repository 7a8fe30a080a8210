"""Everything that decides how a DQN learns, and its presets."""

from dataclasses import dataclass
from typing import Any

from rlcore.agents.deep.architecture import Convolutions
from rlcore.agents.deep.heads.settings import Categorical, Distribution, Quantile
from rlcore.protocol import State
from rlcore.replay.priorities import Prioritized
from rlcore.schedules import (
    InverseSchedule,
    LinearSchedule,
    Setting,
    build_settings,
    describe_settings,
)

_PARTS = {"prioritized": Prioritized, "categorical": Categorical, "quantile": Quantile}
_OPTIONAL = ("double", "dueling", "prioritized", "distribution", "noisy", "convolutions")
SQUARED = 1e30
"""A Huber threshold that is never reached. A real one plays down rare failures."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`DQN`'s keywords, then the ingredients that only an ablation switches."""

    hidden: tuple[int, ...] | None
    """None with the user's own network."""
    learning_rate: Setting
    gamma: float
    epsilon: Setting
    batch_size: int
    buffer_size: int
    learning_starts: int
    train_every: int
    n_step: int
    target_every: int = 0
    target_rate: float = 0.0
    double: bool = False
    dueling: bool = False
    prioritized: Prioritized | None = None
    distribution: Distribution | None = None
    noisy: bool = False

    convolutions: tuple[Convolutions, ...] = ()
    """The layers for each image in an observation."""
    layer_norm: bool = False
    """Normalise each hidden layer before its ReLU (Ba et al. 2016; Gallici et al. 2025)."""
    standardise: bool = False
    """Give each `Box` column mean 0 and deviation 1."""
    reward_size: float = 0.0
    """Scale rewards to this root mean square, unless it is 0."""
    advantage: float = 0.0
    """The factor of advantage learning (Bellemare et al. 2016)."""
    average_rate: float = 0.0
    """Play greedily from a moving average of the weights (Polyak and Juditsky 1992)."""
    cut_returns: bool = False
    """End an n-step return before an action that is not greedy (Watkins 1989)."""
    zero_output: bool = False
    """Start with all values tied at 0, so that actions stay random until a reward is seen."""
    longest_silence: int = 0
    """Retire the steps before the first reward if there were more than this, unless it is 0."""
    huber_threshold: float = 1.0
    """Where the loss turns from squared to linear."""

    @property
    def atoms(self) -> int:
        """The network's outputs for each action."""
        return self.distribution.n if self.distribution else 1

    def describe(self) -> State:
        """Return plain data. A part that is off is left out, so a new one changes no file."""
        description = describe_settings(self)
        for name in _OPTIONAL:
            if not (part := description[name]):
                del description[name]
            elif type(part) in _PARTS.values():
                description[name] = [type(part).__name__.lower(), describe_settings(part)]
        return description

    @classmethod
    def from_description(cls, description: State) -> "Settings":
        """Invert `describe`."""
        keywords = build_settings(description)
        for name in keywords.keys() & {"prioritized", "distribution"}:
            kind, part = keywords[name]
            keywords[name] = _PARTS[kind](**build_settings(part))
        return cls(**keywords)


CLASSIC = Settings(
    hidden=(64, 64),
    learning_rate=5e-4,
    gamma=0.99,
    epsilon=LinearSchedule(1.0, 0.05, duration=10_000),
    batch_size=128,
    buffer_size=100_000,
    learning_starts=1000,
    train_every=1,
    n_step=1,
    target_every=500,
)

DEFAULT = Settings(
    hidden=(64, 64),
    learning_rate=InverseSchedule(2e-3, 0, scale=30_000),
    gamma=0.995,
    epsilon=LinearSchedule(1.0, 0.02, duration=20_000),
    batch_size=128,
    buffer_size=1_000_000,
    learning_starts=1000,
    train_every=2,
    n_step=6,
    target_rate=0.02,
    layer_norm=True,
    standardise=True,
    reward_size=0.3,
    advantage=0.5,
    average_rate=0.002,
    cut_returns=True,
    zero_output=True,
    longest_silence=1000,
    huber_threshold=SQUARED,
)

FOR_SMALL_IMAGES: dict[str, Any] = {
    "hidden": (128,),
    "learning_rate": InverseSchedule(1e-3, 0, scale=100_000),
    "gamma": 0.99,
    "batch_size": 64,
    "train_every": 8,
}
FOR_LARGE_IMAGES: dict[str, Any] = {
    **FOR_SMALL_IMAGES,
    "hidden": (512,),
    "learning_rate": InverseSchedule(2.5e-4, 0, scale=1_000_000),
    "epsilon": LinearSchedule(1.0, 0.02, duration=100_000),
    "batch_size": 32,
    "train_every": 4,
}
