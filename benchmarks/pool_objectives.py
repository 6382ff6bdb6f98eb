"""Two objectives for a pool, written as a user would, which with the built-in three make a study of five."""

from torch import Tensor

from router_heads.training.direct import FOR_POOLS, Direct


class Brier(Direct):
    """Squared error between each model's predicted quality and its outcome."""

    def loss(self, logits: Tensor, target: Tensor) -> Tensor:
        return (logits.sigmoid() - target).square().mean(dim=1)


class ExpectedQuality(Direct):
    """Minus the quality that a row would get, if its model were drawn by the softmax of the logits."""

    def loss(self, logits: Tensor, target: Tensor) -> Tensor:
        return -(logits.softmax(dim=1) * target).sum(dim=1)


FIVE_FOR_POOLS = FOR_POOLS | {"brier": Brier, "expected_quality": ExpectedQuality}
