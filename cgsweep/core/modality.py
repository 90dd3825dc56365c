"""What a data set holds and a backbone reads."""

from typing import Literal

Modality = Literal["image", "text", "vector"]
