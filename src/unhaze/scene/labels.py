"""The values in the masks of real training pairs. They are a stored format."""

from enum import IntEnum


class PixelLabel(IntEnum):
    """How a pixel of the hazy date relates to the clear date."""

    NODATA = 0
    USABLE = 1
    CHANGED = 2
    OPAQUE_CLOUD = 3
    CLOUD_SHADOW = 4
