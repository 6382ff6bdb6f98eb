"""A small and a large model on the same inputs."""

from functools import cached_property

from router_heads.features.kinds.answer import logprob_cautions
from router_heads.pairs.stored import StoredRows
from router_heads.protocol.cost import Costs


class Pair(StoredRows):
    @cached_property
    def costs(self) -> dict[str, Costs]:
        return {unit: Costs(**parts) for unit, parts in self.about.costs.items()}

    @property
    def warnings(self) -> list[str]:
        return super().warnings + logprob_cautions(self.about.recipes, self.about.small)
