"""A place to evaluate in that leaves training as it was, even in the training environment."""

import copy
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import CellType, FunctionType
from typing import Any, NamedTuple

from gymnasium.utils import EzPickle
from gymnasium.vector import VectorEnv

from rlcore.protocol import State
from rlcore.running.environment import Env, Envs
from rlcore.running.envs.generators import chance_preserved, globals_preserved
from rlcore.running.envs.layers import layers, local_layers
from rlcore.running.envs.statistics import Statistics

FILMING = ("HumanRendering", "RecordVideo", "RenderCollection")
"""Wrappers that only watch."""


class BusyError(ValueError):
    """Playing in an environment now would break the episode that is being trained on."""


class _Training(NamedTuple):
    env: Env | Envs
    is_between_episodes: Callable[[], bool]


class _Thread(threading.local):  # a ContextVar, once set, would slow every call of NumPy
    trainings: tuple[_Training, ...] = ()


_here = _Thread()


@contextmanager
def training_in(
    env: Env | Envs, is_between_episodes: Callable[[], bool] = lambda: True
) -> Iterator[None]:
    """Let evaluations inside this block know where the agent is being trained."""
    outer = _here.trainings
    _here.trainings = (_Training(env, is_between_episodes), *outer)
    try:
        yield
    finally:
        _here.trainings = outer


def training_statistics() -> State:
    """Return the statistics by which the agent in training sees its world."""
    trainings = _here.trainings
    return Statistics(trainings[0].env).state_dict() if trainings else {}


def _training_in(env: Env | Envs) -> _Training | None:
    bare = layers(env)[-1]
    return next((t for t in _here.trainings if any(bare is x for x in local_layers(t.env))), None)


def refuse_if_training(env: Envs) -> None:
    """Refuse to reset a vector environment whose episodes `train` is in the middle of."""
    if _training_in(env):
        raise ValueError("env is in the middle of training; evaluate in a second environment")


@contextmanager
def stage(env: Any, seeded: bool, statistics: State | None = None) -> Iterator[Any]:
    """Give a block `env` to play in, or a copy of it if it is being trained in.

    Its normalising wrappers stand still, at `statistics` or else at those of the training.
    """
    with ExitStack() as undo:
        if isinstance(env, VectorEnv):
            refuse_if_training(env)
        elif training := _training_in(env):
            undo.enter_context(globals_preserved())
            try:
                env = undo.enter_context(_understudy(env, local_layers(training.env)))
            except BusyError:
                if not training.is_between_episodes():
                    raise
                undo.enter_context(chance_preserved(env))
        elif seeded:
            undo.enter_context(chance_preserved(env))
        if own := Statistics(env):
            undo.enter_context(own.frozen(statistics or training_statistics(), bool(statistics)))
        yield env


@contextmanager
def _understudy(env: Env, in_training: list[Any]) -> Iterator[Env]:
    """Put a copy in place of the layers in training. Wrappers around those see the play."""
    chain = layers(env)
    depth = next(i for i, layer in enumerate(chain) if any(layer is x for x in in_training))
    try:
        double = _copy(chain[depth:])
    except Exception as error:
        raise BusyError(
            f"env is in the middle of a training episode, and can't be copied ({error}); "
            "evaluate in a second environment"
        ) from error
    if not depth:
        yield double
        return
    chain[depth - 1].env = double
    try:
        yield env
    finally:
        chain[depth - 1].env = chain[depth]


def _copy(chain: list[Any]) -> Any:
    memo: dict[int, Any] = {}
    double = None
    for layer in reversed(chain):
        if type(layer).__name__ in FILMING:  # a copy would write over the training's films
            memo[id(layer)] = double
            continue
        if writer := getattr(layer, "results_writer", None):  # or add to a Monitor's file
            memo[id(writer)] = None
        for part in (layer, *vars(layer).values()):
            if hasattr(type(part), "__del__") and id(part) not in memo:
                raise TypeError(f"{type(part).__name__} owns something outside of Python")
        double = copy.deepcopy(layer, memo)
        if isinstance(layer, EzPickle):  # is built anew, without what was set since
            plain = {k: v for k, v in vars(layer).items() if isinstance(v, int | float | str)}
            vars(double).update(plain, spec=layer.spec)  # type: ignore[attr-defined]
    for attributes in (layer.__dict__ for layer in layers(double)):
        functions = {k: v for k, v in attributes.items() if isinstance(v, FunctionType)}
        attributes.update({name: _redirected(f, memo) for name, f in functions.items()})
    return double


def _redirected(function: FunctionType, copies: dict[int, Any]) -> FunctionType:
    """Return a wrapper's function, looking at the copies of whatever it looked at."""

    def twin(value: Any) -> Any:
        return copies.get(id(value), value)

    names = {name: twin(value) for name, value in function.__globals__.items()}
    cells = tuple(CellType(twin(cell.cell_contents)) for cell in function.__closure__ or ())
    defaults = tuple(map(twin, function.__defaults__ or ()))
    redirected = FunctionType(function.__code__, names, function.__name__, defaults, cells)
    redirected.__kwdefaults__ = function.__kwdefaults__
    return redirected
