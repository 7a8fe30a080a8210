"""The head of QR-DQN (Dabney et al. 2018)."""

from typing import Any, NamedTuple

from rlcore import rules
from rlcore.agents.deep.heads.head import Samples


class QuantileHead(NamedTuple):
    """The outputs are equally likely returns. See `Head`."""

    levels: Any
    probabilities: Any
    kappa: float | None

    def values(self, outputs: Any) -> Any:
        return outputs.mean(-1)

    def distribution(self, outputs: Any) -> tuple[Any, Any]:
        return outputs, self.probabilities

    def loss(self, outputs: Any, target: Any, samples: Samples) -> tuple[Any, Any]:
        pairs = outputs, samples()[0], self.levels, self.kappa or 0.0
        return rules.quantile_loss(*pairs), rules.quantile_slope(*pairs)

    def surprise(self, error: Any, loss: Any) -> Any:
        return loss
