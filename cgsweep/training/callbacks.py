"""The hooks through which a method changes the trainer without editing it."""

from collections.abc import Mapping

from torch import Tensor

from cgsweep.cache.keys import Keyed, keyed_fields
from cgsweep.training.batches import Batch


class Callback(Keyed):
    """Hooks into the trainer. Its fields are its settings, and are part of the cache key.

    Parameters are named `head.…` and, in a fine-tune, `encoder.…`. torch's random generator is
    seeded from the trial's seed and the step, so random draws survive a resume.
    """

    @property
    def needs_inputs(self) -> bool:
        """Whether `before_step` reads or changes the inputs. By default, whether it is overridden.

        If no callback needs them, `adapt=last:N` passes cached activations in their place.
        """
        return type(self).before_step is not Callback.before_step

    def trains(self, name: str) -> bool:
        """Return False to freeze the parameter of this name. True unfreezes nothing."""
        return True

    def before_step(self, inputs: Tensor, batch: Batch) -> tuple[Tensor, Batch]:
        """Change a batch before the forward pass.

        Args:
            inputs: In a probe, the features as the loss gets them. In a fine-tune, token ids or
                augmented pixels from 0 to 255 (rows × 3 × height × width, uint8 or float). Do not
                change it in place.
            batch: The labels. `batch.with_extras(...)` passes tensors on to the loss.

        Returns:
            The inputs and the batch to train on.
        """
        return inputs, batch

    def after_step(self, parameters: Mapping[str, Tensor], state: dict[str, Tensor]) -> None:
        """Run after each optimiser step, with gradients turned off.

        Args:
            parameters: The parameters that train, by name. They may be changed in place.
            state: This callback's own tensors. They last between steps and are checkpointed.
        """

    def final_weights(self, state: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """Return weights to validate and keep in place of the trained ones, such as an average.

        Args:
            state: This callback's own tensors. It is empty before the first step.

        Returns:
            Values for some of the parameters, by name. Training goes on from its own weights.
        """
        return {}

    def key_fields(self) -> dict[str, object]:
        """Return what stands for this callback in a cache key."""
        return {"@callback": self.key_name, "@version": self.version, **keyed_fields(self)}
