"""The built-in plugin. A hook imports its factories when it is called, so listing schedules does not load torch."""

from cdrop_cli.registry.hooks import Factory, hookimpl


@hookimpl
def cdrop_schedules() -> dict[str, Factory]:
    from cdrop_cli.dropout.schedules import SCHEDULES

    return SCHEDULES


@hookimpl
def cdrop_models() -> dict[str, Factory]:
    from cdrop_cli.models.networks import MODELS

    return MODELS


@hookimpl
def cdrop_datasets() -> dict[str, Factory]:
    from cdrop_cli.data.sources.catalogue import DATASETS

    return DATASETS
