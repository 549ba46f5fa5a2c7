"""Which pixel values a run takes for black and white. Stored with it, so that new images are read alike."""

from pydantic import BaseModel, ConfigDict

FULL_SCALE = {"uint8": 255, "uint16": 65_535, "float32": 1}
"""The depths that images are held in, each with the value that is white by convention."""


class Levels(BaseModel):
    model_config = ConfigDict(frozen=True)

    depth: str = "uint8"
    black: float = 0
    white: float = 255
    unit: float = 255
    """The pixel value that 1 stands for in the input of a loaded model."""

    @property
    def stretched(self) -> bool:
        return (self.black, self.white) != (0, self.unit)
