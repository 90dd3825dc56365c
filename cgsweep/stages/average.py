"""The average of several heads on the same features, which is again one head."""

from pathlib import Path
from typing import Any

import torch

from cgsweep.stages.calibrate import Temperature
from cgsweep.stages.model import ModelStage
from cgsweep.stages.stage import BuildContext
from cgsweep.training.heads import Head
from cgsweep.training.validation import predict


class HeadAverage(ModelStage):
    """The mean of free heads' logits. Each is divided by its temperature, so that all count alike.

    Among energy heads, a linear one is an energy head whose attribute terms are zero.
    """

    members: tuple[ModelStage, ...]
    temperatures: tuple[Temperature, ...]

    @torch.no_grad()
    def build(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        heads = [member.head(context) for member in self.members]
        shape = next((head.shape for head in heads if head.shape.kind == "energy"), heads[0].shape)
        mean = Head(shape.but(seen_groups=0)).to(context.device)
        for head, temperature in zip(heads, self.temperatures, strict=True):
            share = 1 / context.get(temperature).result["temperature"] / len(heads)
            mean.class_weight.add_(share * head.log_scale.exp() * head.class_weight)
            if head.class_bias is None:
                mean.attribute_weight.add_(share * head.log_scale.exp() * head.attribute_weight)
                mean.group_offset.add_(share * head.group_offset)
            elif mean.class_bias is None:
                mean.group_offset.add_(share * head.class_bias[:, None])
            else:
                mean.class_bias.add_(share * head.class_bias)
        mean.save(folder)
        predicted, _ = predict(mean, self.stream(context)(self.labels.validation.rows))
        return {"metrics": self.labels.score(predicted)}
