"""What another package needs to add a method or a data set. See docs/extending.md."""

from cgsweep.data.dataset import Attribute, Defaults, Split
from cgsweep.data.inputs import ImageArrays, ImageFiles, Texts, Vectors
from cgsweep.data.source import DataSource, Request, Rows
from cgsweep.methods._base import FinetuneMethod, HeadMethod
from cgsweep.stages.model import ModelStage
from cgsweep.stages.task import Task
from cgsweep.training.batches import Batch
from cgsweep.training.heads import Head
from cgsweep.training.loss import Loss

__all__ = [
    "Attribute",
    "Batch",
    "DataSource",
    "Defaults",
    "FinetuneMethod",
    "Head",
    "HeadMethod",
    "ImageArrays",
    "ImageFiles",
    "Loss",
    "ModelStage",
    "Request",
    "Rows",
    "Split",
    "Task",
    "Texts",
    "Vectors",
]
