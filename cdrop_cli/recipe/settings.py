"""Validating a document as the settings of one run."""

from pathlib import Path
from typing import Any

from cdrop_cli.base.errors import InputError, unknown
from cdrop_cli.base.options import Spec, normal_name, unknown_key, validate
from cdrop_cli.recipe.functions import read_function, refuse_engine_keys
from cdrop_cli.recipe.overrides import DEFAULT_NAMES, Document, as_mapping
from cdrop_cli.recipe.schema import NO_DATA, OPTIMIZERS, PATHS, Data, Loose, Sampling, Settings, Train
from cdrop_cli.registry.discovery import Registry

SECTIONS = (*Settings.model_fields, "sweep", "report")
PRETRAINED_SIZE = 224


def name_and_options(section: str, value: object) -> tuple[str, dict[str, Any]]:
    options = as_mapping(section, value)
    name = options.pop("name", DEFAULT_NAMES.get(section))
    if not isinstance(name, str):
        raise InputError(f"{section}: a name is required; `cdrop list` shows them")
    return normal_name(name), options


def read_schedule(value: object, registry: Registry) -> Spec:
    spec = registry.check("schedule", *name_and_options("schedule", value))
    registry.make("schedule", spec)  # a factory may check its options further
    return spec


def _read_data(value: object, folder: Path, registry: Registry) -> Data:
    name, options = name_and_options("dataset", value)
    sampling = validate(Sampling, {key: options.pop(key) for key in Sampling.model_fields if key in options}, "dataset")
    for key in PATHS:
        if options.get(key) is not None:
            options[key] = str(folder / Path(str(options[key])).expanduser())
    accepted = registry.find("dataset", name).options.model_fields
    elsewhere = None if "path" in accepted else options.pop("path", None)
    if sampling.features and "image_size" in accepted:
        options.setdefault("image_size", PRETRAINED_SIZE)
    source = registry.check("dataset", name, options, also_known=(*Sampling.model_fields, "path"))
    return Data(source=source, sampling=sampling, folder=elsewhere)


def read_settings(document: Document, folder: Path, registry: Registry) -> Settings:
    """Validate every section. A relative `dataset.path` or `function.path` starts at `folder`."""
    for key in document:
        if key not in SECTIONS:
            raise InputError(unknown_key("", str(key), document[key], SECTIONS))
    if is_function := document.get("function") is not None:
        refuse_engine_keys(document)
    loose = validate(Loose, {key: document[key] for key in Loose.model_fields if document.get(key) is not None}, "")
    optimizer, options = name_and_options("optimizer", document.get("optimizer"))
    if optimizer not in OPTIMIZERS:
        raise InputError(unknown("optimizer", optimizer, OPTIMIZERS))
    parts = {
        **dict(loose),
        "augment": sorted(set(loose.augment)),
        "optimizer": validate(OPTIMIZERS[optimizer], {"name": optimizer, **options}, "optimizer"),
        "train": validate(Train, as_mapping("train", document.get("train")), "train"),
        "schedule": read_schedule(document.get("schedule"), registry),
    }
    if is_function:
        parts |= {"function": read_function(document["function"], folder), "dataset": NO_DATA, "model": NO_DATA.source}
    else:
        parts["dataset"] = _read_data(document.get("dataset"), folder, registry)
        # Last, because it loads torch.
        parts["model"] = registry.check("model", *name_and_options("model", document.get("model")))
    return validate(Settings, parts, "")
