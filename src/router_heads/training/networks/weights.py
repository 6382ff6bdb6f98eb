"""A run's one file of weights holds its scaling, its head and, under a prefix, what its objective has beside them."""

from collections.abc import Mapping

from torch import Tensor, nn

OWN = "objective."


def load_network(scaling: nn.Module, head: nn.Module, weights: Mapping[str, Tensor]) -> nn.Sequential:
    """From raw features to logits, in float64 and frozen."""
    network = nn.Sequential(scaling, head).double()
    for part in network:
        part.load_state_dict({name: weights[name] for name in part.state_dict()})
    return network.eval().requires_grad_(False)


def restore_own(objective: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Give a newly built objective the values that a fitted one had. What only training added to it is left out."""
    for name, tensor in objective.state_dict(keep_vars=True).items():
        if OWN + name in weights:
            tensor.data = weights[OWN + name].to(tensor.dtype)
