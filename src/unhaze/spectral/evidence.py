"""Where a wavelength, a scaling, a nodata value or a radiometry came from."""

from dataclasses import dataclass
from enum import Enum, auto


class EvidenceType(Enum):
    """The source of a value. Code branches on this, and never on a description."""

    NONE = auto()
    OPTION = auto()
    METADATA = auto()
    FILE_NAME = auto()
    BAND_NAME = auto()
    SENSOR_CONVENTION = auto()
    COLOR_CONVENTION = auto()
    DATA_TYPE = auto()
    PIXELS = auto()


@dataclass(frozen=True)
class Evidence:
    """The source of a value, with a description for the user."""

    type: EvidenceType = EvidenceType.NONE
    description: str = ""

    def __str__(self) -> str:
        return self.description


NO_EVIDENCE = Evidence()
