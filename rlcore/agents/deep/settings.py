"""Everything that decides how a DQN learns. The values here are the default preset's."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from rlcore.agents import settings
from rlcore.agents.curiosity import Curiosity, curiosity_setting
from rlcore.agents.deep.architecture import Convolutions
from rlcore.agents.deep.heads.settings import Categorical, Distribution, Quantile
from rlcore.agents.settings import changeable, count, levels_setting, optional, setting, share
from rlcore.replay.priorities import Prioritized
from rlcore.schedules import InverseSchedule, Setting, check_setting
from rlcore.support.checks import choice, flag, integer, number, part, positive

if TYPE_CHECKING:
    import torch

USUAL_REWARD = 0.3
SQUARED = 1e30
"""A Huber threshold that is never reached. A real one plays down rare failures."""
SMALL_WORLDS = Curiosity(width=0, cells=2048)
"""Where observations recur exactly, and are few, trying everything costs little."""
SMALL_CONTINUOUS_WORLDS = Curiosity(cells=2048)
"""For a `Box` action, which usually costs something, so that doing nothing is a trap."""
_TARGETS = ("target_every", "target_rate")


def _widths(name: str, widths: Any) -> tuple[int, ...]:
    if not isinstance(widths, Iterable) or isinstance(widths, str):
        raise TypeError(f"{name} must be a tuple of widths, such as (64, 64), not {widths!r}")
    return tuple(integer(f"each width in {name}", width) for width in widths)


def _plans(name: str, plans: Any) -> tuple[Any, ...]:
    return tuple(tuple(_widths(name, layer) for layer in plan) for plan in plans)


def _distribution(name: str, value: Any) -> Distribution | None:
    match value:
        case Categorical() | Quantile():
            return value
        case "categorical":
            return Categorical()
        case "quantile":
            return Quantile()
        case None | False:
            return None
    raise ValueError(
        f'{name} must be False, "categorical", "quantile", Categorical(...) or Quantile(...), '
        f"not {value!r}"
    )


def _function(name: str, value: Any) -> Any:
    if not callable(value):
        raise TypeError(f"{name} must be a function, not {value!r}")
    return value


def _checked_by_torch(name: str, value: Any) -> Any:
    return value


_size = partial(number, low=0)


@dataclass(frozen=True, kw_only=True, eq=False)
class Settings(settings.Settings):
    """`DQN`'s keywords, then the ingredients that only a preset or an ablation switches."""

    hidden: tuple[int, ...] | None = setting(
        (64, 64),
        optional(_widths),
        "The widths of the built-in network's hidden layers. For an image, they follow the "
        "convolutions.",
    )
    network: "torch.nn.Module | None" = setting(
        None,
        _checked_by_torch,
        "Your own module in place of the built-in one. It is trained in place.",
        saved=False,
    )
    levels: Any = levels_setting()
    factored: bool = setting(
        False,
        flag,
        "Whether each dimension of the action has its own head. By default only if there are many "
        "joint actions.",
    )
    learning_rate: Setting = changeable(
        InverseSchedule(2e-3, 0, scale=30_000),
        check_setting,
        "Adam's step size: a number or a schedule.",
    )
    gamma: float = changeable(0.995, share, "The discount, in [0, 1].")
    epsilon: Setting = changeable(
        InverseSchedule(1.0, 0.01, scale=1000, per="both"),
        partial(check_setting, high=1),
        "The chance of a random action: a number or a schedule.",
    )
    batch_size: int = changeable(128, integer, "Transitions in each update.")
    buffer_size: int = setting(
        1_000_000, integer, "Transitions that the replay keeps. The default takes at most 1 GiB."
    )
    learning_starts: int = changeable(128, count, "Transitions to collect before the first update.")
    train_every: int = changeable(2, integer, "Transitions for each update.")
    n_step: int = changeable(6, integer, "The most rewards in a target before it bootstraps.")
    target_every: int | None = changeable(
        None, optional(integer), "Copy the weights to the target network every so many transitions."
    )
    target_rate: float | None = changeable(
        0.02,
        optional(partial(positive, high=1)),
        "Or move the target network this far towards them after each update.",
    )
    double: bool = changeable(
        False, flag, "Let the online network choose the next action, and the target one value it."
    )
    dueling: bool = setting(
        False, flag, "Learn a state's value and each action's advantage as separate outputs."
    )
    prioritized: Any = setting(
        None,
        partial(part, kind=Prioritized),
        "`True` or a `Prioritized`, to replay large errors more often.",
        parts=(Prioritized,),
        off=False,
        accepts=bool | Prioritized,
    )
    recent: bool = changeable(
        False,
        flag,
        "Replay newer steps more often: half of each batch is from the newest eighth. By default "
        "for an action of several dimensions with a `Box` among them.",
    )
    distribution: Any = setting(
        None,
        _distribution,
        '`"categorical"`, `"quantile"`, a `Categorical` or a `Quantile`, to learn the distribution '
        "of returns. `False` asks for the plain head.",
        parts=(Categorical, Quantile),
        off=False,
        accepts=bool | str | Distribution,
    )
    loss: Any = setting(
        None,
        optional(_function),
        "Your own function of the torch tensors `(values, action, target)`, shaped `(batch, "
        "actions)`, `(batch,)` and `(batch,)`, that returns each row's loss.",
        accepts=Callable,
    )
    noisy: bool = setting(False, flag, "Explore through learnt noise in the dense layers.")
    curiosity: Any = curiosity_setting(SMALL_WORLDS)
    backend: str = setting(
        "auto",
        partial(choice, options=("auto", "fused", "torch")),
        '`"fused"` (compiled, on the CPU), `"torch"`, or `"auto"` for the first that applies.',
        saved=False,
    )
    device: "str | torch.device" = setting(
        "auto",
        _checked_by_torch,
        'A torch device. On the torch backend, `"auto"` moves a network of a million parameters or '
        "more to CUDA if there is one, and leaves any other where it is.",
        saved=False,
    )
    threads: int = setting(
        1, integer, "Cores for the fused backend. The result does not depend on it.", saved=False
    )
    seed: int | None = setting(
        None, optional(count), "Seeds the weights, exploration and sampling."
    )

    convolutions: tuple[Convolutions, ...] = setting((), _plans)
    """The layers for each image in an observation."""
    layer_norm: bool = setting(True, flag)
    """Normalise each hidden layer before its ReLU (Ba et al. 2016; Gallici et al. 2025)."""
    standardise: bool = setting(True, flag)
    """Give each `Box` column mean 0 and deviation 1."""
    gentle: bool = setting(False, flag)
    """Start with small steps, and fit the last layer's to the reward's unit. On torch only."""
    reward_size: float = setting(USUAL_REWARD, _size)
    """Scale rewards to this root mean square, unless it is 0."""
    limit_rewards: bool = setting(True, flag)
    """Count a reward of a new magnitude in full only once it has recurred."""
    advantage: float = setting(0.5, share)
    """The factor of advantage learning (Bellemare et al. 2016)."""
    average_rate: float = setting(0.002, share)
    """Play greedily from a moving average of the weights (Polyak and Juditsky 1992)."""
    cut_returns: bool = setting(True, flag)
    """End an n-step return before an action that is not greedy (Watkins 1989)."""
    refund: bool = setting(False, flag)
    """Add to an n-step return what each later action fell short by (Harutyunyan et al. 2016).

    Only until an episode first terminates.
    """
    haste: int = setting(1, integer)
    """Once an episode has terminated, the learning rate's schedule runs so many times as fast.

    Large steps find a better gait, but forget how to avoid a rare fall.
    """
    centred: bool = setting(False, flag)
    """Keep the values' common level in the last layer's bias. See `Learner.centre_outputs`."""
    tied_levels: tuple[int, ...] = setting((), _widths)
    """These levels' values start as the mean of their neighbours'. See `Learner.tie_levels`."""
    unbiased: bool = setting(True, flag)
    """Importance weights average 1 and, unless a `beta` is given, undo the priorities in full."""
    zero_output: bool = setting(True, flag)
    """Start with all values tied at 0, so that actions stay random until a reward is seen."""
    longest_silence: int = setting(1000, count)
    """Retire the steps before the first reward if there were more than this, unless it is 0."""
    rare_from: int = setting(1024, count)
    """A one-hot input with so many categories learns without momentum, unless this is 0.

    Then a category's weights move only when it is in the batch, by about as much as Adam would
    have moved them by the time it recurs.
    """
    guarded: bool = setting(True, flag)
    """Until the agent has explored for itself, keep it to the actions that its data tried."""
    huber_threshold: float = setting(SQUARED, positive)
    """Where the loss turns from squared to linear."""

    def check_together(self) -> None:
        if (self.target_every is None) == (self.target_rate is None):
            raise ValueError("give target_every (a copied target) or target_rate (a moving one)")
        if self.hidden is None and self.network is None:
            raise ValueError("it was saved with your own network; pass one as network=")
        for name in ("hidden", "noisy"):
            if self.network is not None and getattr(self, name) not in (None, False):
                raise ValueError(f"give {name} (for the built-in network) or network, not both")
        if self.loss is not None and self.factored:
            raise ValueError("give loss (for one value of each joint action) or factored, not both")
        if self.loss is not None and self.distribution is not None:
            raise ValueError("give loss (for the plain head) or distribution, not both")
        if self.recent and self.prioritized is not None:
            raise ValueError("give recent or prioritized, not both")
        for name in ("batch_size", "n_step"):
            if (size := getattr(self, name)) > self.buffer_size:
                raise ValueError(f"{name}={size} is larger than buffer_size={self.buffer_size}")

    def implied_by(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        is_default = self.curiosity in (SMALL_WORLDS, SMALL_CONTINUOUS_WORLDS)
        implied = {"curiosity": None} if is_default and "epsilon" in changes else {}
        return implied | ({"haste": 1} if self.haste > 1 and "learning_rate" in changes else {})

    def changed(self, **changes: Any) -> Self:
        return super().changed(**with_one_target(changes))

    @property
    def atoms(self) -> int:
        """The network's outputs for each action."""
        return self.distribution.n if self.distribution else 1


def with_one_target(keywords: dict[str, Any]) -> dict[str, Any]:
    """Let either way to move the target network switch off the other."""
    return dict.fromkeys(_TARGETS) | keywords if keywords.keys() & _TARGETS else keywords
