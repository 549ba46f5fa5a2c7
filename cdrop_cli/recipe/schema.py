"""What a recipe may say, and the defaults: the settings of Morerio et al. (2017)."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, InstanceOf, JsonValue, model_validator

from cdrop_cli.base.durations import MAX_STEPS, Duration, PositiveDuration
from cdrop_cli.base.options import Section, Spec
from cdrop_cli.registry.parcels import Parcel

MAX_RUNS = 10_000
MAX_FOLDS = 100
PATHS = ("path", "val_path", "test_path")
"""The options of a data set that say where its files are."""


def _read_size(value: object) -> int | str:
    text = str(value).replace(" ", "").lower()
    if re.fullmatch(r"[1-9]\d{0,8}/class", text, re.ASCII):
        return text
    if re.fullmatch(r"\d{1,3}(\.\d+)?%", text, re.ASCII) and 0 < float(text[:-1]) <= 100:
        return f"{float(text[:-1]):g}%"
    if re.fullmatch(r"\d{1,12}(\.0)?", text, re.ASCII) and text != "1.0":  # 1e3 is a count, but 1.0 may mean all
        return int(float(text))
    raise ValueError(f"{value!r:.40} is not a size; write a count (6000), a share (10%) or a count a class (20/class)")


def _percent_as_fraction(value: object) -> object:
    is_percent = isinstance(value, str) and re.fullmatch(r"\d+(\.\d+)?\s*%", value, re.ASCII)
    return float(str(value)[:-1]) / 100 if is_percent else value


def as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [] if value is None else [value]


def _read_seeds(value: object) -> object:
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,9}", value):
        value = int(value)
    if isinstance(value, int | float) and 1 <= value <= MAX_RUNS and value == int(value):
        return list(range(int(value)))
    if not isinstance(value, list):
        raise ValueError(f"expected a count from 1 to {MAX_RUNS:,} or a list such as [1, 2, 3], not {value!r:.40}")
    return value


def _distinct(seeds: list[int]) -> list[int]:
    if len(set(seeds)) < len(seeds):
        raise ValueError("a seed is listed twice")
    return seeds


Size = Annotated[int | str, BeforeValidator(_read_size)]
Fraction = Annotated[float, BeforeValidator(_percent_as_fraction)]
Decay = Annotated[float, Field(ge=0, lt=1)]
Rate = Annotated[float, Field(gt=0, lt=1e30)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]


class Sampling(Section):
    """Which of a data set's examples a run uses, and how. These options belong to every data set."""

    train_size: Size | None = None
    test_size: Size | None = None
    val_size: Size | None = None
    folds: Annotated[int, Field(ge=2, le=MAX_FOLDS)] | None = None
    label_noise: Annotated[Fraction, Field(ge=0, lt=1)] = 0.0
    split_seed: Seed = 0
    features: str | None = None

    @model_validator(mode="after")
    def _one_way_to_test(self) -> Self:
        if self.folds and self.test_size is not None:
            raise ValueError("give folds or test_size, not both: the folds test every example")
        return self


class Data(Section):
    source: Spec
    sampling: Sampling
    folder: str | None = None
    """Where to look instead of the data folder."""
    blind: bool = Field(default=False, exclude=True)
    """One validation example stands in for the test split. `tune` searches so; no recipe can ask for it."""

    @property
    def folds(self) -> int:
        return self.sampling.folds or 1


NO_DATA = Data(source=Spec(name="function"), sampling=Sampling())
"""Stands in the settings of a function, whose data is its own."""


class FunctionSection(Section):
    path: str | None = None
    name: str = "run"
    better: Literal["higher", "lower"] = "higher"
    options: dict[str, JsonValue] = Field({})


class Function(FunctionSection):
    """A user's own training: in the file at `path`, or handed over from Python as a `parcel`."""

    parcel: InstanceOf[Parcel] | None = Field(default=None, exclude=True)

    def flat_options(self) -> dict[str, Any]:
        return _dotted(self.options, "function.options")


def _dotted(value: Any, key: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        return {key: value}
    return {dotted: leaf for inner, item in value.items() for dotted, leaf in _dotted(item, f"{key}.{inner}").items()}


class Optimizer(Section):
    name: str
    lr: Rate
    weight_decay: Annotated[float, Field(ge=0)] = 0.0
    lr_schedule: Literal["constant", "cosine"] = "constant"
    warmup: Duration = 0
    final_lr: Annotated[float, Field(ge=0)] | None = None
    clip: Rate | None = None

    @model_validator(mode="after")
    def _ends_below_its_start(self) -> Self:
        if self.final_lr is not None and self.lr_schedule != "cosine":
            raise ValueError("final_lr is where a cosine ends, so it needs lr_schedule: cosine")
        if self.final_lr is not None and self.final_lr > self.lr:
            raise ValueError(f"final_lr ({self.final_lr:g}) is above lr ({self.lr:g})")
        return self


class Sgd(Optimizer):
    lr: Rate = 0.006
    momentum: Decay = 0.0


class RmsProp(Optimizer):
    lr: Rate = 1e-3
    decay: Decay = 0.999


class Adam(Optimizer):
    lr: Rate = 1e-4
    betas: tuple[Decay, Decay] = (0.95, 0.999)


class AdamW(Adam):
    lr: Rate = 1e-3
    betas: tuple[Decay, Decay] = (0.9, 0.999)
    weight_decay: Annotated[float, Field(ge=0)] = 0.01


OPTIMIZERS: dict[str, type[Optimizer]] = {"sgd": Sgd, "rmsprop": RmsProp, "adam": Adam, "adamw": AdamW}


class Train(Section):
    steps: Annotated[int, Field(ge=1, le=MAX_STEPS)] | None = None
    epochs: Annotated[float, Field(gt=0, le=MAX_STEPS)] | None = None
    batch_size: Annotated[int, Field(ge=1, le=65_536)] = 128
    eval_every: PositiveDuration = 100
    seed: Seed = 0
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    label_smoothing: Annotated[Fraction, Field(ge=0, lt=1)] | None = None
    checkpoint_seconds: Annotated[float, Field(gt=0)] = 60.0

    @model_validator(mode="before")
    @classmethod
    def _one_length(cls, given: dict[str, Any]) -> dict[str, Any]:
        steps, epochs = given.get("steps"), given.get("epochs")
        if steps is not None and epochs is not None:
            raise ValueError("give steps or epochs, not both")
        if isinstance(steps, str) and steps.endswith("ep"):
            return {**given, "steps": None, "epochs": steps.removesuffix("ep").strip()}
        return {**given, "steps": 10_000} if steps is None and epochs is None else given


class SweepSection(Section):
    schedules: Annotated[list[Any], BeforeValidator(as_list), Field(min_length=1)] = Field(
        ["none", "constant", "anti", "curriculum"]
    )
    seeds: Annotated[list[Seed], BeforeValidator(_read_seeds), AfterValidator(_distinct), Field(min_length=1)] = Field(
        list(range(10))
    )
    grid: dict[str, Annotated[list[Any], BeforeValidator(as_list), Field(min_length=1)]] = Field({})


class ReportSection(Section):
    metric: Annotated[list[str], BeforeValidator(as_list)] = Field([])


class Loose(Section):
    """The keys that belong to no section."""

    retain: dict[str, Annotated[Fraction, Field(gt=0, le=1)]] = Field({})
    augment: Annotated[list[Literal["crop", "flip"]], BeforeValidator(as_list)] = Field([])
    normalize: bool = False


class Settings(Loose):
    """Everything that one run is asked to be."""

    dataset: Data
    model: Spec
    schedule: Spec
    optimizer: Sgd | RmsProp | Adam | AdamW
    train: Train
    function: Function | None = None
    """With one, only `retain`, `schedule` and `train.seed` also apply, and the other sections are stand-ins."""

    @property
    def drops(self) -> bool:
        """Whether a function's run can drop anything, as far as its settings tell."""
        return self.schedule.name != "none" and not ("*" in self.retain and min(self.retain.values()) == 1)

    @model_validator(mode="after")
    def _images_to_augment(self) -> Self:
        if self.augment and self.dataset.sampling.features:
            raise ValueError("augment needs images, but dataset.features replaces them with features computed once")
        return self

    def document(self) -> dict[str, Any]:
        """These settings as a recipe would give them, with every default filled in."""
        plain = self.model_dump(mode="json")
        function, schedule = plain.pop("function"), {"name": self.schedule.name, **self.schedule.options}
        if function:
            return {
                "function": function,
                "retain": plain["retain"],
                "schedule": schedule,
                "train": {"seed": self.train.seed},
            }
        folder = {"path": self.dataset.folder} if self.dataset.folder else {}
        source = {"name": self.dataset.source.name, **self.dataset.source.options, **folder}
        return plain | {
            "dataset": source | plain["dataset"]["sampling"],
            "model": {"name": self.model.name, **self.model.options},
            "schedule": schedule,
        }

    def flat(self) -> dict[str, Any]:
        """By dotted key, the settings that runs must have in common to be compared in one row of a table."""
        flat: dict[str, Any] = {}
        for section, value in self.document().items():
            flat |= (
                {f"{section}.{key}": item for key, item in value.items()}
                if isinstance(value, dict)
                else {section: value}
            )
        if self.function:
            del flat["function.path"], flat["function.options"]
            flat |= self.function.flat_options()
        incidental = ("schedule.", "train.seed", "train.checkpoint_seconds", *(f"dataset.{key}" for key in PATHS))
        return {key: value for key, value in flat.items() if value is not None and not key.startswith(incidental)}
