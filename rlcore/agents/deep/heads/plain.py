"""The head of DQN (Mnih et al. 2015)."""

from typing import Any, NamedTuple

from rlcore import rules
from rlcore.agents.deep.heads.head import Samples


class PlainHead(NamedTuple):
    """One output, the value. See `Head`."""

    threshold: float

    def values(self, outputs: Any) -> Any:
        return outputs[..., 0]

    def distribution(self, outputs: Any) -> tuple[Any, Any]:
        return outputs, 0 * outputs + 1

    def loss(self, outputs: Any, target: Any, samples: Samples) -> tuple[Any, Any]:
        error = self.values(outputs) - target
        slope = rules.huber_slope(error, self.threshold)
        return rules.huber_loss(error, self.threshold), slope[..., None]

    def surprise(self, error: Any, loss: Any) -> Any:
        return error
