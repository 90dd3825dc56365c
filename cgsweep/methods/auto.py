"""The method that lets the sweep choose the method. sweep/search/auto.py orders its trials."""

from dataclasses import replace

from cgsweep.core.errors import InputError, unknown
from cgsweep.extend import FinetuneMethod, ModelStage, Task
from cgsweep.methods._base import METHODS, Share

_SOLVED = ("crm", "lc", "sla", "lp", "lp-ft", "erm", "ft")
"""The methods whose probe takes `lp_l2`."""


class Auto(FinetuneMethod):
    """Auto: chooses the method and its setting, trying cheap heads before any fine-tune."""

    method: str = "crm"
    """The method that a trial runs. It gets those of these parameters that it has."""
    backbone: str | None = None
    """Which of the sweep's backbones a trial uses."""
    train_encoder: bool = False
    """Whether a trial goes on from its head to train the encoder."""
    shrinkage: Share = 0.5
    """How far additive-gaussian's covariance moves towards a sphere."""

    @property
    def chosen(self) -> str:
        """The name of the method that this setting runs."""
        return "lp-ft" if self.train_encoder and self.method == "lp" else self.method

    def plan(self, task: Task, seed: int) -> ModelStage:
        method = METHODS.load(self.chosen)
        if method is Auto:
            raise InputError("auto cannot run itself. Give `method` another value, such as crm.")
        backbones = {each.name: each for each in task.backbones}
        if (name := self.backbone or task.backbone.name) not in backbones:
            raise InputError(unknown("backbone of this sweep", name, backbones))
        task = replace(task, backbone=backbones[name], frozen=task.frozen or not self.train_encoder)
        given = self.model_dump(exclude_unset=True) | {"probed_start": True}
        if self.chosen not in _SOLVED:
            given.pop("lp_l2", None)
        own = {name: value for name, value in given.items() if name in method.model_fields}
        return method.parse(own, "parameter").plan(task, seed)
