"""From a network's outputs to the Bellman target, the loss and its slope.

Both learners run this code: one on torch's tensors, the other compiled (`fused/lanes.py`). For the
second, a number that is not None counts as true, so a part that is off is None.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from rlcore import rules
from rlcore.agents.deep.heads.head import Head, Samples
from rlcore.agents.deep.heads.layout import Layout
from rlcore.protocol import Array


class Passes(NamedTuple):
    """The outputs of the two networks in a step's two states, each (..., levels, atoms)."""

    online: Any
    next_target: Any
    target: Any
    """Only for advantage learning."""
    next_online: Any
    """Only for double Q-learning."""


class Steps(NamedTuple):
    """What happened. An action is (..., dimensions), and a mask (..., levels) or None."""

    action: Any
    reward: Any
    discount: Any
    weight: Any
    mask: Any
    next_mask: Any


class Lesson(NamedTuple):
    """What a term of the loss has to go on."""

    layout: Layout
    head: Head
    steps: Steps
    outputs: Any
    """The online network's, (..., levels, atoms)."""
    values: Any
    """Theirs, (..., dimensions, ranks)."""
    targets: Any
    """(..., dimensions): the values that would remove the error, all moving alike."""
    samples: Samples


class Term(Protocol):
    """A part of the loss, as a named tuple of its settings."""

    def __call__(self, lesson: Lesson) -> tuple[Any, Any]:
        """Return each sample's loss, and its slope by each of the lesson's outputs."""


class HeadLoss(NamedTuple):
    """The head's own loss for the action taken, averaged over its dimensions."""

    def __call__(self, lesson: Lesson) -> tuple[Any, Any]:
        layout, action = lesson.layout, lesson.steps.action
        taken = layout.take(lesson.outputs, action)
        loss, slope = lesson.head.loss(taken, lesson.targets, lesson.samples)
        return loss.mean(-1), layout.put(slope / action.shape[-1], action)


class Verdict(NamedTuple):
    """What each sample teaches. The first two are weighted by its importance."""

    loss: Any
    slope: Any
    value: Any
    """The action's value, with its gap narrowed."""
    error: Any
    surprise: Any
    gap: Any
    """From the best allowed value to the action's."""


class Objective(NamedTuple):
    """What a network is to learn."""

    layout: Layout
    head: Head
    terms: tuple[Term, ...]
    """The first one gives the priorities."""
    advantage: float | None
    double: bool | None

    def values(self, outputs: Any) -> Any:
        """Return each level's value, (..., dimensions, ranks)."""
        return self.layout.split(self.head.values(outputs))

    def look_ahead(self, passes: Passes, steps: Steps) -> tuple[Any, Callable[[], Any]]:
        """Return the next state's value, and a function for the action that has it."""
        mask = self._split(steps.next_mask)
        values = self.values(passes.next_target)
        chooser = self.values(passes.next_online) if self.double else values
        if self.advantage:
            values = rules.narrow_gaps(values, self.advantage)
        if self.double:
            best = rules.double_q_value(chooser, values, mask)
        else:
            best = rules.best_value(values, mask)
        return best.mean(-1), lambda: rules.best_action(chooser, mask)

    def judge(
        self, passes: Passes, steps: Steps, next_value: Any, next_action: Callable[[], Any]
    ) -> Verdict:
        """Compare the online network with the target, given what `look_ahead` found."""
        plain = target = rules.td_target(steps.reward, steps.discount, next_value)
        if self.advantage:
            old = self.values(passes.target)
            own, best = rules.value_of(old, steps.action).mean(-1), rules.best_value(old).mean(-1)
            target = rules.advantage_learning_target(target, own, best, self.advantage)
        values = self.values(passes.online)
        taken = rules.value_of(values, steps.action)
        value = taken.mean(-1)
        targets = target[..., None] + (taken - value[..., None])

        def samples() -> tuple[Any, Any]:
            """Spread each target as the next state's returns are spread about their mean."""
            outputs = self.layout.take(passes.next_target, next_action())
            returns, probabilities = self.head.distribution(outputs)
            spread = returns - (returns * probabilities).sum(-1)[..., None]
            discount = steps.discount[..., None, None]
            return rules.td_target(targets[..., None], discount, spread), probabilities

        lesson = Lesson(self.layout, self.head, steps, passes.online, values, targets, samples)
        losses, slopes = zip(*(term(lesson) for term in self.terms), strict=True)
        error = value - target
        return Verdict(
            loss=sum(losses[1:], losses[0]) * steps.weight,
            slope=sum(slopes[1:], slopes[0]) * steps.weight[..., None, None],
            value=plain + error,
            error=error,
            surprise=self.head.surprise(error, losses[0]),
            gap=rules.best_value(values, self._split(steps.mask)).mean(-1) - value,
        )

    def _split(self, mask: Any) -> Any:
        return None if mask is None else self.layout.split(mask)


def with_arrays(tree: Any, convert: Callable[[Array], Any]) -> Any:
    """Return nested tuples, such as an objective, with each array in a learner's own form."""
    if isinstance(tree, tuple):
        return getattr(tree, "_make", tuple)(with_arrays(part, convert) for part in tree)
    return convert(tree) if isinstance(tree, np.ndarray) else tree
