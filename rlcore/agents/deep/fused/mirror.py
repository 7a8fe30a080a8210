"""The fused learner's weights as a torch module."""

import weakref
from typing import TYPE_CHECKING, Any

from rlcore.agents.deep.architecture import Weights
from rlcore.agents.deep.heads.layout import Layout
from rlcore.agents.deep.settings import Settings
from rlcore.spaces import ObservationCoder

if TYPE_CHECKING:
    import torch


class Mirror:
    """Keeps a module's tensors equal to the online weights, for as long as someone holds one.

    The kernels' layout is not torch's, and much code expects a contiguous parameter.
    """

    def __init__(
        self, online: Weights, settings: Settings, coder: ObservationCoder, layout: Layout
    ) -> None:
        self._online, self._recipe = online, (settings, coder, layout)
        self.copies: Weights = {}
        """Empty while nobody holds a tensor. Then there are no changes to take or show."""
        self._lent: list[weakref.ref[Any]] = []
        self._module: Any = lambda: None

    def module(self) -> "torch.nn.Module":
        """Return the module, which is the same while it is held."""
        from rlcore.agents.deep.pytorch.modules import built_in_network

        module: torch.nn.Module | None = self._module()
        if module is None:
            self.take_changes()
            self.copies = self.copies or {name: w.copy() for name, w in self._online.items()}
            lent = {name: copy.view() for name, copy in self.copies.items()}
            module = built_in_network(lent, *self._recipe)
            self._lent += map(weakref.ref, lent.values())  # each lives as long as its tensor
            self._module = weakref.ref(module)
        return module

    def take_changes(self) -> None:
        """Call before the weights are read."""
        if self.copies:
            for name, copy in self.copies.items():
                self._online[name][...] = copy
            self._lent = [view for view in self._lent if view() is not None]
            self.copies = self.copies if self._lent else {}

    def show_changes(self) -> None:
        """Call after the weights were written."""
        for name, copy in self.copies.items():
            copy[...] = self._online[name]
