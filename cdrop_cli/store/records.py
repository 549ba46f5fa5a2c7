"""What a run folder says about its run."""

from typing import Any, Literal

from pydantic import BaseModel

from cdrop_cli.metrics import Curves
from cdrop_cli.options import Spec

Status = Literal["done", "partial", "diverged", "failed"]


class DataFacts(BaseModel):
    fingerprint: str
    classes: list[str]
    image_shape: tuple[int, int, int]
    """Height, width, channels."""
    input_shape: tuple[int, int, int]
    """Channels, height, width: of an image, or of its features."""
    train: int
    val: int
    test: int
    imbalance: float
    """The largest class of the training split over the smallest."""
    majority: float
    """Test accuracy of always answering the largest class."""
    note: str | None = None
    moments: tuple[list[float], list[float]] | None = None
    """Each channel's mean and standard deviation, if the run normalizes."""


class Placement(BaseModel):
    """How a run is computed. Resuming keeps to it, because it decides how sums are rounded."""

    pack: str
    kind: str
    threads: int
    precision: str


class Result(BaseModel):
    """What training adds to a record."""

    status: Status = "partial"
    steps: int = 0
    error: str | None = None
    seconds: float = 0.0
    """Of the whole pack."""
    device: str | None = None
    versions: dict[str, str] = {}
    weights: str | None = None
    """The checksum of the weights file, if they were kept."""
    curves: Curves = Curves()


class Record(BaseModel):
    """`run.json`."""

    id: str
    seed: int
    total_steps: int
    settings: dict[str, Any]
    model: Spec
    """As it was built: without dropout, `size_rule` has its default."""
    model_source: str | None = None
    task_retain: dict[str, float]
    data: DataFacts
    placement: Placement | None = None
    result: Result = Result()


class Role(BaseModel):
    """A place that the run fills in a table. The run without dropout, for one, serves every row of a retain grid."""

    recipe: str
    settings: dict[str, Any]
    """The row: flat settings, with the `retain` in force and digests of the data and of a plugin model's code."""
    cell: dict[str, Any]
    schedule: str
    curve: str
    """A digest of s(t)."""
    strengths: list[float]
    """s(t) at evenly spaced steps."""
    mean_strength: float
    metrics: list[str]
    departures: dict[str, Any]
    """What the shipped recipe of this name has, where this run differs."""
    order: tuple[int, int]
    """When it was last asked for, and its place in that sweep."""

    def replaces(self, other: "Role") -> bool:
        same = ("recipe", "settings", "schedule", "curve")
        return all(getattr(self, name) == getattr(other, name) for name in same) and list(self.cell) == list(other.cell)


class Roles(BaseModel):
    """`roles.json`."""

    roles: list[Role]
