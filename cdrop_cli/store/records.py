"""What a run folder says about its run."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from cdrop_cli.base.options import Spec
from cdrop_cli.data.tables.encoding import Encoding
from cdrop_cli.objectives.levels import Levels
from cdrop_cli.objectives.metrics import Curves
from cdrop_cli.objectives.score import Score
from cdrop_cli.store.documents import FORMAT

Status = Literal["done", "partial", "diverged", "failed"]
Maker = Literal["engine", "function", "elsewhere"]
TRACEBACK = "traceback.txt"
"""In the folder of a run whose function raised."""
_SAMPLES = 201


def sampled(strength: NDArray[np.floating]) -> list[float]:
    """s(t) at evenly spaced steps, as it is stored."""
    return strength[np.linspace(0, len(strength) - 1, _SAMPLES).astype(int)].astype(float).round(4).tolist()


class DataFacts(BaseModel):
    fingerprint: str
    """A digest of the three splits."""
    source: str | None = None
    """A digest of the data set before it was split. Runs with the same one number its examples alike."""
    fold: int = 0
    folds: int = 1
    """A seed has one run for each fold, and their test splits together hold every example once."""
    copies: int = 0
    """Examples that left training because the user's validation or test split has a copy of them."""
    score: Score
    classes: list[str]
    image_shape: tuple[int, int, int]
    """Height, width, channels. Zeros where the data are not images."""
    input_shape: tuple[int, ...]
    """Of one example, as the model takes it."""
    output_shape: tuple[int, ...] | None = None
    """Of the model's answer for one example, if that is not one logit for each class."""
    vocabulary: int = 0
    """Where the inputs are tokens, how many different ones there are."""
    train: int
    val: int
    test: int
    imbalance: float
    """The largest class of the training split over the smallest, with an `untrained` one as 1; 1 without classes."""
    majority: float
    """Test accuracy of always answering the largest class; 0 without classes."""
    untrained: list[str] = []
    """The classes that are tested, but have no training example."""
    note: str | None = None
    moments: tuple[list[float], list[float]] | None = None
    """Each channel's mean and standard deviation, if the run normalizes."""
    levels: Levels = Levels()
    target: tuple[float, float] | None = None
    """In a regression, the training targets' mean and standard deviation."""
    encoding: Encoding | None = None
    """Of a table."""
    takes_vectors: bool = False
    """Its examples are rows of numbers: a table's, or those of an N×D array."""

    @classmethod
    def unseen(cls, fingerprint: str, lower_is_better: bool, unit: str = "") -> "DataFacts":
        """Of data that cdrop never sees: a function's, or that behind scores made elsewhere."""
        score = Score(
            name="score",
            unit=unit,
            difference_unit="points" if unit == "%" else unit,
            lower_is_better=lower_is_better,
            decimals=4,
            grain=0,
            example="example",
            loss="loss",
        )
        return cls(
            fingerprint=fingerprint,
            score=score,
            classes=[],
            image_shape=(0, 0, 0),
            input_shape=(),
            train=0,
            val=0,
            test=0,
            imbalance=1,
            majority=0,
        )


class Placement(BaseModel):
    """How a run is computed. Resuming keeps to it, because it decides how sums are rounded."""

    pack: str
    kind: str
    threads: int
    precision: str


class Execution(BaseModel):
    """How a run's last steps really ran, after any fallback."""

    stacked: bool = False
    captured: bool = False
    compiled: bool = False


class Course(BaseModel):
    """What a function made of its schedule. Reports put this in the place of what its roles assumed."""

    total_steps: int = 0
    strengths: list[float] = []
    mean_strength: float = 0.0
    unscheduled: list[str] = []
    lapse: str | None = None
    """Why the run says nothing about its schedule, if the function did not follow it."""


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
    scores: str | None = None
    """The checksum of the file of scores for each test example."""
    execution: Execution | None = None
    curves: Curves = Curves()
    weights_curves: Curves | None = None
    """Of the training that gave the weights, if that came after the run had finished."""
    logged: dict[str, dict[int, float]] = {}
    """What a function gave `trial.log`, by name and step. Its `curves` hold only what it returned."""
    course: Course | None = None
    torch_seed: int | None = None
    """What torch's generator had last been seeded with when a function returned."""
    reads: dict[str, str] = {}
    """Digests of the user's files that a function read as it ran, by path."""


class Record(BaseModel):
    """`run.json`."""

    format: int = Field(default=FORMAT, exclude=True)
    """Of the file that it was read from, whose first line holds it."""
    id: str
    maker: Maker = "engine"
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
    derived: list[str]
    """The keys of `settings` that the recipe does not give, because they follow from its model."""
    grid: str
    """A digest that rows share if they differ only along the axes of `cell`."""
    cell: dict[str, Any]
    """Its coordinates in that grid: each axis with its value."""
    schedule: str
    curve: str
    """A digest of s(t)."""
    strengths: list[float]
    """s(t) at evenly spaced steps."""
    mean_strength: float | None
    """None for scores made elsewhere."""
    unscheduled: list[str] = []
    """Randomness in the model that no schedule reaches, so that it is there under `none` too."""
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
