"""Any of timm's architectures, with its dropout sorted into groups."""

from typing import Any

from pydantic import JsonValue
from torch import nn

from cdrop_cli.base.errors import InputError, missing_extra, unknown
from cdrop_cli.dropout.layer import DropPath
from cdrop_cli.models.task import Task

# The first pattern to match a site's name gives its group.
_GROUPS = {"*drop_path*": "path", "*attn_drop*": "attention", "*attention()": "attention", "*pos_drop": "input"}


def _add_stochastic_depth(model: nn.Module) -> None:
    """Where a block's rate is 0, timm leaves a placeholder. This puts a layer there for `retain` to set."""
    for module in list(model.modules()):
        for name, value in [*vars(module).items(), *module.named_children()]:
            if name.startswith("drop_path") and "rate" not in name and (value is None or type(value) is nn.Identity):
                setattr(module, name, DropPath("path", retain=1))


def timm(
    task: Task,
    architecture: str,
    pretrained: bool = False,
    options: dict[str, JsonValue] = {},  # noqa: B006  (a default that recipes show; it is never changed)
) -> nn.Module:
    """Any `architecture` of timm. `options` go to `timm.create_model`."""
    try:
        import timm as library
    except ImportError:
        raise missing_extra("Model timm", "features") from None
    if ":" not in architecture and not library.is_model(architecture):
        raise InputError(f"model.architecture: {unknown('architecture', architecture, library.list_models())}")
    channels, height, width = task.image_shape()
    given: dict[str, Any] = {"in_chans": channels, "num_classes": task.classes}
    if fixed := sorted(options.keys() & {*given, "pretrained"}):
        raise InputError(f"model.options: {fixed[0]} is set by cdrop")
    if "checkpoint_path" in options:  # only pretrained weights are part of a run's identity
        raise InputError("model.options: for own weights, set pretrained and pretrained_cfg_overlay: {file: PATH}")
    defaults = None if ":" in architecture else library.get_pretrained_cfg(architecture)
    if defaults and defaults.fixed_input_size:
        given["img_size"] = height if height == width else (height, width)
    model = library.create_model(architecture, pretrained=pretrained, **given | options)
    _add_stochastic_depth(model)
    model.dropout_groups = _GROUPS | {"*": "fc"}
    return model
