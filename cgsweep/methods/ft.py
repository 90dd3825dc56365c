"""Plain fine-tuning, as in the CFA paper's Table 1."""

from cgsweep.extend import ClassLoss, FinetuneMethod, ModelStage, Task


class FineTune(FinetuneMethod):
    """Fine-tuning: encoder and head together, from the zero-shot or a random head."""

    def plan(self, task: Task, seed: int) -> ModelStage:
        return self.train(task, seed, ClassLoss())
