"""The parts of a module that can be swapped: its head, optimiser and scheduler."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch

from router_heads.errors import unknown
from router_heads.training.networks.building import head_builder
from router_heads.training.runs.components import Arguments, Changes, Component, ComponentBuilder, StoredClass
from router_heads.training.runs.settings import ClassSection, HeadSettings, OptimizerSettings

_SCHEDULING = ("interval", "frequency", "monitor")  # keys that Lightning reads, and not the scheduler


@dataclass(frozen=True)
class FitParts:
    """The settings of a module's head, optimiser and scheduler."""

    head: HeadSettings = field(default_factory=HeadSettings)
    optimizer: OptimizerSettings = field(default_factory=OptimizerSettings)
    scheduler: Component | None = None

    @classmethod
    def from_dict(cls, values: Arguments) -> "FitParts":
        """Return the parts that `asdict` wrote into a checkpoint."""
        scheduler = Component(**values["scheduler"]) if values["scheduler"] else None
        return cls(HeadSettings(**values["head"]), OptimizerSettings(**values["optimizer"]), scheduler)

    @property
    def changes_optimisation(self) -> bool:
        """Whether the optimiser's settings differ from the defaults, or there is a scheduler."""
        return self.optimizer != OptimizerSettings() or self.scheduler is not None

    def optimizer_builder(self) -> ComponentBuilder:
        component, optional = self.optimizer.component()
        return ComponentBuilder.of("optimizer", component, supplied=1, optional=optional)

    def scheduler_builder(self) -> ComponentBuilder | None:
        if self.scheduler is None:
            return None
        interval = self.scheduler.parameters.get("interval", "epoch")
        if interval not in ("epoch", "step"):
            raise unknown("scheduler.interval", interval, ("epoch", "step"))
        return ComponentBuilder.of("scheduler", self.scheduler, supplied=1, reserved=_SCHEDULING)

    def optimizers(self, parameters: Iterable[torch.nn.Parameter], maximised_figure: str) -> Any:
        """Build the optimiser and any scheduler, in the form that `configure_optimizers` returns.

        Unless told otherwise, a `ReduceLROnPlateau` monitors `maximised_figure` in mode `max`, and else the training
        loss.
        """
        optimizer = self.optimizer_builder().build(parameters)
        builder = self.scheduler_builder()
        if builder is None:
            return {"optimizer": optimizer}
        scheduler_arguments = {name: value for name, value in builder.arguments.items() if name not in _SCHEDULING}
        scheduling = {name: value for name, value in builder.arguments.items() if name in _SCHEDULING}
        scheduler = replace(builder, arguments=scheduler_arguments).build(optimizer)
        if isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
            scheduling.setdefault("monitor", maximised_figure if scheduler.mode == "max" else "train_loss")
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, **scheduling}}

    def changes(self) -> Changes:
        """Return what differs from the defaults, for a run's identity."""
        changes = _changes(self.head, head_builder(self.head)) | _changes(self.optimizer, self.optimizer_builder())
        scheduler = self.scheduler_builder()
        if scheduler:
            changes |= scheduler.changes()
        return changes

    def stored_head(self) -> Arguments:
        return _stored(self.head, head_builder(self.head))

    def stored_optimizer(self) -> Arguments:
        return _stored(self.optimizer, self.optimizer_builder())

    def stored_scheduler(self) -> StoredClass | None:
        scheduler = self.scheduler_builder()
        return scheduler.stored() if scheduler else None


def _changes(section: ClassSection, builder: ComponentBuilder) -> Changes:
    """Return the head's or the optimiser's settings that differ from their defaults, by config key.

    The paper's head and AdamW are compared with our defaults, and any other class with the defaults of its constructor.
    """
    argument_keys = {f"{section.key}.{name}" for name in section.ARGUMENTS}
    if section.target is None:
        extra_changes = {
            key: value for key, value in builder.changes().items() if key not in {section.key, *argument_keys}
        }
        return section.changes() | extra_changes
    return {key: value for key, value in section.changes().items() if key not in argument_keys} | builder.changes()


def _stored(section: ClassSection, builder: ComponentBuilder) -> Arguments:
    """Return a section as a run stores it. Its class is named only where that or its arguments are not the default."""
    if section.target is None and not section.parameters:
        return section.results()
    other_settings = {name: value for name, value in section.results().items() if name not in section.ARGUMENTS}
    return other_settings | asdict(builder.stored())
