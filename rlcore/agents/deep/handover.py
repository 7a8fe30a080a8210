"""When one DQN's weights mean the same in another."""

from rlcore.agents.deep.settings import Settings
from rlcore.protocol import State
from rlcore.support import checks

_KEYWORDS = ("hidden", "levels", "factored", "dueling", "distribution", "noisy")
_LAYERS = ("convolutions", "layer_norm", "standardise", "average_rate")
_UNITS = ("reward_size", "advantage")


def settings_to_take_over(source: Settings, own: Settings, presets: tuple[str, str]) -> State:
    """Return what must come with the source's weights, or raise if they can't fit.

    Within a preset, what is no keyword differs only because defaults change between releases.
    """
    theirs, ours = source.describe(), own.describe()
    differing = {name for name in ours if not checks.equal(theirs[name], ours[name])}
    if (source.network is None) != (own.network is None):
        raise ValueError("only one of source and this agent has a network of your own")
    for name in filter(differing.__contains__, _KEYWORDS):
        values = (each.in_force()[name] for each in (source, own))
        raise ValueError("source has {}={}, but this agent has {}".format(name, *values))
    if presets[0] != presets[1] and differing & {*_LAYERS, *_UNITS}:
        raise ValueError("only one of source and this agent was built by DQN.classic")
    if differing & {*_LAYERS}:
        raise ValueError(
            "source has the network of another release; configure source itself, and train that"
        )
    names = (*_UNITS, "gentle") if differing & {*_UNITS} else ()
    return {name: getattr(source, name) for name in names}
