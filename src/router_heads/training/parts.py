"""The parts of a module that can be swapped: its head, optimiser and scheduler."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from router_heads.errors import unknown
from router_heads.runs.classes import Builder
from router_heads.runs.component import Component
from router_heads.runs.settings import HeadSettings, OptimizerSettings
from router_heads.training.networks.building import head_builder

_SCHEDULING = ("interval", "frequency", "monitor")  # keys that Lightning reads, and not the scheduler


@dataclass(frozen=True)
class Parts:
    head: HeadSettings = field(default_factory=HeadSettings)
    optimizer: OptimizerSettings = field(default_factory=OptimizerSettings)
    scheduler: Component | None = None

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Parts":
        scheduler = Component(**values["scheduler"]) if values["scheduler"] else None
        return cls(HeadSettings(**values["head"]), OptimizerSettings(**values["optimizer"]), scheduler)

    @property
    def changes_optimisation(self) -> bool:
        return self.optimizer != OptimizerSettings() or self.scheduler is not None

    def optimizer_builder(self) -> Builder:
        component, optional = self.optimizer.component()
        return Builder.of("optimizer", component, supplied=1, optional=optional)

    def scheduler_builder(self) -> Builder | None:
        if self.scheduler is None:
            return None
        interval = self.scheduler.parameters.get("interval", "epoch")
        if interval not in ("epoch", "step"):
            raise unknown("scheduler.interval", interval, ("epoch", "step"))
        return Builder.of("scheduler", self.scheduler, supplied=1, ours=_SCHEDULING)

    def optimizers(self, parameters: Iterable[torch.nn.Parameter]) -> dict[str, Any]:
        """What `configure_optimizers` returns."""
        optimizer = self.optimizer_builder().build(parameters)
        builder = self.scheduler_builder()
        if builder is None:
            return {"optimizer": optimizer}
        own = {name: value for name, value in builder.arguments.items() if name not in _SCHEDULING}
        scheduling = {name: value for name, value in builder.arguments.items() if name in _SCHEDULING}
        scheduler = replace(builder, arguments=own).build(optimizer)
        if isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
            scheduling.setdefault("monitor", "validation_score25" if scheduler.mode == "max" else "train_loss")
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, **scheduling}}

    def changes(self) -> dict[str, Any]:
        """For a run's identity. The paper's head and AdamW differ from our defaults, and other classes from theirs."""
        changes: dict[str, Any] = {}
        for section, builder in ((self.head, head_builder(self.head)), (self.optimizer, self.optimizer_builder())):
            settings = section.changes()
            arguments = {f"{section.key}.{name}" for name in section.ARGUMENTS}
            if section.target is None:
                further = builder.changes().keys() - {section.key, *arguments}
                changes |= settings | {key: builder.changes()[key] for key in further}
            else:
                changes |= {key: value for key, value in settings.items() if key not in arguments} | builder.changes()
        scheduler = self.scheduler_builder()
        return changes | (scheduler.changes() if scheduler else {})

    def settings(self) -> dict[str, Any]:
        """What a run stores. A class is named only where it or its arguments are not the default ones."""
        stored: dict[str, Any] = {}
        for section, builder in ((self.head, head_builder(self.head)), (self.optimizer, self.optimizer_builder())):
            stored[section.key] = section.results()
            if section.target is not None or section.parameters:
                own = {name: value for name, value in section.results().items() if name not in section.ARGUMENTS}
                stored[section.key] = own | builder.settings()
        scheduler = self.scheduler_builder()
        return stored | ({"scheduler": scheduler.settings()} if scheduler else {})
