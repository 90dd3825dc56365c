"""Data sets: reading, checking and splitting rows. Nothing here imports torch."""

# The readers import these names from here.
# ruff: noqa: F401
from cgsweep.data.dataset import Attribute, Cells, Dataset, Defaults, Grid, Split
from cgsweep.data.inputs import ImageArrays, ImageFiles, Inputs, Texts, Vectors
from cgsweep.data.source import SOURCES, DataSource, Request, Rows
