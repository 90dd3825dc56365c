"""What another package needs to add a method or a data set. See docs/extending.md."""

from cgsweep.data.dataset import Attribute, Defaults, Split
from cgsweep.data.inputs import ImageArrays, ImageFiles, Texts, Vectors
from cgsweep.data.source import DataSource, Request, Rows
from cgsweep.methods._base import FinetuneMethod, HeadMethod
from cgsweep.stages.model import ModelStage
from cgsweep.stages.stage import BuildContext
from cgsweep.stages.task import Task
from cgsweep.stages.train import RowWeights
from cgsweep.training.batches import Batch, TrainingSet
from cgsweep.training.callbacks import Callback
from cgsweep.training.heads import Head, HeadShape
from cgsweep.training.labels import Labels
from cgsweep.training.loss import ClassLoss, Loss

__all__ = [
    "Attribute",
    "Batch",
    "BuildContext",
    "Callback",
    "ClassLoss",
    "DataSource",
    "Defaults",
    "FinetuneMethod",
    "Head",
    "HeadMethod",
    "HeadShape",
    "ImageArrays",
    "ImageFiles",
    "Labels",
    "Loss",
    "ModelStage",
    "Request",
    "RowWeights",
    "Rows",
    "Split",
    "Task",
    "Texts",
    "TrainingSet",
    "Vectors",
]
