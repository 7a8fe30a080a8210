"""The running statistics of Gymnasium's normalising wrappers."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

from rlcore.files.container import read, restoring
from rlcore.protocol import FilePath, State
from rlcore.running.environment import Env, Envs
from rlcore.running.envs.layers import Attribute
from rlcore.support import checks

_OBSERVATIONS, _RETURNS = "obs_rms", "return_rms"
_CARRIED = "discounted_reward"  # NormalizeReward keeps it from one episode to the next


class _Frozen(RunningMeanStd):
    def update(self, x: Any) -> None:
        pass


class Statistics:
    """Those of an environment, single or vector. False if it has none."""

    def __init__(self, env: Env | Envs) -> None:
        self._env = env
        found = {name: Attribute(env, name) for name in (_OBSERVATIONS, _RETURNS)}
        self._moments = {name: attribute for name, attribute in found.items() if attribute}
        self._carried = Attribute(env, _CARRIED) if _RETURNS in self._moments else None

    def __bool__(self) -> bool:
        return bool(self._moments)

    def state_dict(self) -> State:
        """Return, for each kind, a list with the statistics of each wrapper."""
        state: State = {
            name: [
                {"mean": np.array(one.mean), "var": np.array(one.var), "count": float(one.count)}
                for one in attribute.get()
            ]
            for name, attribute in self._moments.items()
        }
        if self._carried:
            state[_CARRIED] = [np.array(value) for value in self._carried.get()]
        return state

    def check_state(self, state: State) -> None:
        """Refuse a state that is damaged, or is for another shape."""
        for name in self._moments.keys() & state.keys():
            present = self._moments[name].get()
            for moments, saved in zip(present, _spread(state[name], present), strict=True):
                for key in ("mean", "var"):
                    checks.array(f"{name}'s {key}", saved[key], np.shape(moments.mean))
                if (np.asarray(saved["var"]) < 0).any():
                    raise ValueError(f"{name} has a negative variance")
                checks.number(f"{name}'s count", saved["count"], 0)
        for value in state.get(_CARRIED, ()):
            checks.array(_CARRIED, value, (1,))

    def load_state_dict(self, state: State) -> None:
        """Take the kinds that both have. From another number of wrappers, take the first's."""
        for name in self._moments.keys() & state.keys():
            present = self._moments[name].get()
            for moments, saved in zip(present, _spread(state[name], present), strict=True):
                moments.mean, moments.var = np.array(saved["mean"]), np.array(saved["var"])
                moments.count = saved["count"]
            self._moments[name].set(present)
        if self._carried and len(state.get(_CARRIED, ())) == len(self._carried):
            self._carried.set(state[_CARRIED])

    @contextmanager
    def frozen(self, lent: State, insist: bool) -> Iterator[None]:
        """Play with fixed statistics, and leave the wrappers as they were.

        `lent` ones replace the wrappers' own, unless the user has fixed those and we don't
        `insist`. A wrapper that has seen nothing, and is lent nothing, learns as it plays.
        """
        is_fixed = not insist and not all(Attribute(self._env, "update_running_mean").get())
        with ExitStack() as undo:
            if self._carried:
                undo.callback(self._carried.set, self._carried.get())
            for name, attribute in self._moments.items():
                present = attribute.get()
                undo.callback(attribute.set, present)
                offers = _spread(lent.get(name, [None]), present)
                attribute.set(
                    [_stand_in(*pair, is_fixed) for pair in zip(present, offers, strict=True)]
                )
            yield


def _spread(saved: list[Any], present: list[Any]) -> list[Any]:
    return saved if len(saved) == len(present) else [saved[0]] * len(present)


def _stand_in(own: Any, offer: State | None, is_fixed: bool) -> Any:
    is_blank = own.count < 1 and bool(np.all(own.var == 1))
    fits = offer is not None and offer["mean"].shape == np.shape(own.mean)
    takes = fits and not isinstance(own, _Frozen) and (is_blank or not is_fixed)
    if is_blank and not takes:
        return copy.deepcopy(own)
    frozen = _Frozen()  # type: ignore[no-untyped-call]
    vars(frozen).update(offer if offer and takes else vars(own))
    return frozen


def load_statistics(path: FilePath, env: Env | Envs) -> None:
    """Give `env`'s normalising wrappers the statistics that an agent was trained with.

    Args:
        path: A checkpoint, or the file of `Evaluate(keep_best=...)`.
        env: An environment or vector environment inside `NormalizeObservation` or
            `NormalizeReward`.
    """
    saved, statistics = read(path).get("statistics"), Statistics(env)
    with restoring(path):
        if not saved:
            raise ValueError("it has no statistics; a checkpoint or a keep_best file keeps them")
        needed = _OBSERVATIONS if _OBSERVATIONS in saved else _RETURNS
        if needed not in statistics.state_dict():
            wrapper = "NormalizeObservation" if needed == _OBSERVATIONS else "NormalizeReward"
            raise ValueError(f"its agent was trained inside {wrapper}, which env lacks")
        statistics.check_state(saved)
        statistics.load_state_dict(saved)
