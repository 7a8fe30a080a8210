"""Repeats work on CUDA with one launch. Launching its kernels one by one is most of its time."""

import gc
from collections.abc import Callable, Hashable
from functools import lru_cache
from threading import Lock
from typing import Any

import torch
from torch import Tensor

from rlcore.agents.deep.targets import with_arrays
from rlcore.protocol import Array

_REHEARSALS = 3  # calls before a recording, in which CUDA's libraries set themselves up
_KEPT = 8
_RECORDING = Lock()  # torch records one graph at a time


class Graphs:
    """Calls functions of tensors with arrays, and records each kind of call that recurs.

    A function must read nothing back, and do the same for arguments of the same shapes.
    """

    def __init__(self, send: Callable[[Array], Tensor], weights: list[Any]) -> None:
        self._weights, self._device = weights, weights[0].device
        self._graph_for = lru_cache(_KEPT)(lambda kind: _Graph(send))

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Return the function's tensors, which the next such call overwrites."""
        shapes = with_arrays(arguments, lambda array: (array.shape, array.dtype))
        # The user may freeze a weight, or give it new memory.
        weights = tuple((weight.data_ptr(), weight.requires_grad) for weight in self._weights)
        kind: Hashable = function.__name__, shapes, weights
        with torch.cuda.device(self._device):
            return self._graph_for(kind).call(function, arguments)


class _Graph:
    def __init__(self, send: Callable[[Array], Tensor]) -> None:
        self._send, self._calls = send, 0
        self._graph: Any = None

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        self._calls += 1
        if self._calls <= _REHEARSALS:
            return function(*with_arrays(arguments, self._send))
        if self._graph is None:
            self._record(function, arguments)
        inputs = iter(self._inputs)
        with_arrays(arguments, lambda a: next(inputs).copy_(torch.from_numpy(a), non_blocking=True))
        self._graph.replay()
        return self._outputs

    def _record(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self._inputs: list[Tensor] = []

        def keep(array: Array) -> Tensor:
            self._inputs.append(self._send(array))
            return self._inputs[-1]

        graph, tensors = torch.cuda.CUDAGraph(), with_arrays(arguments, keep)
        with _RECORDING:
            was_collecting = gc.isenabled()
            gc.disable()  # freeing an old graph would spoil this one
            try:
                stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
                with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                    self._outputs = function(*tensors)
            finally:
                if was_collecting:
                    gc.enable()
        self._graph = graph
