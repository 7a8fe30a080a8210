"""The user's function as a term of the loss."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from rlcore.agents.deep.learner import diverged
from rlcore.agents.deep.targets import Lesson


class OwnLoss(NamedTuple):
    """Autograd finds its slope. See `Term`."""

    function: Callable[[Tensor, Tensor, Tensor], Tensor]

    def __call__(self, lesson: Lesson) -> tuple[Tensor, Tensor]:
        values, target = lesson.values[:, 0].clone().requires_grad_(), lesson.targets[:, 0]
        with torch.enable_grad():  # it gets copies, which it may change
            loss = self.function(values.clone(), lesson.steps.action[:, 0].clone(), target.clone())
            found = tuple(loss.shape) if isinstance(loss, Tensor) else type(loss).__name__
            if found != target.shape:
                raise ValueError(
                    f"loss must return a tensor with each row's loss, so of shape "
                    f"{tuple(target.shape)}, but returned {found}"
                )
            slope = None
            if loss.requires_grad:
                (slope,) = torch.autograd.grad(loss.sum(), values, allow_unused=True)
        if slope is None:
            raise ValueError("loss must return a tensor that depends on `values` by a gradient")
        if not (loss.sum() + slope.sum()).isfinite():
            if not (values.square().sum() + target.square().sum()).isfinite():
                raise diverged()
            raise ValueError(
                "loss returned NaN or infinity, or its gradient did, for finite values and "
                "targets, so the update was not applied"
            )
        return loss.detach().to(values.dtype), slope[..., None]
