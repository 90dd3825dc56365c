"""The data options for scientific images, which folders and tables share."""

from dataclasses import replace

from cgsweep.core.errors import InputError
from cgsweep.core.frozen import Frozen
from cgsweep.data.inputs import EncodedImages, Inputs
from cgsweep.data.rasters import Bands, PixelMapping, Range


class ImageOptions(Frozen):
    """The data options that override how values become pixels."""

    bands: Bands | None = None
    """The bands to show as red, green and blue, or one to show as grey. They count from 1."""
    range: Range | None = None
    """The values to show as black and as white. By default they are fitted to the training rows."""

    def with_image_options(self, inputs: Inputs) -> Inputs:
        """Return the inputs with these options in their mapping, which loading completes."""
        if self.bands is None and self.range is None:
            return inputs
        if not isinstance(inputs, EncodedImages):
            raise InputError("The data options bands and range are for images. Remove them.")
        return replace(inputs, mapping=PixelMapping(bands=self.bands, range=self.range))
