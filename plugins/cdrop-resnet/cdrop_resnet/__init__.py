"""A model plugin. The hook imports the network, so that commands which need no model do not load torch."""

from collections.abc import Callable

from cdrop_cli import hookimpl


@hookimpl
def cdrop_models() -> dict[str, Callable[..., object]]:
    from cdrop_resnet.network import resnet

    return {"resnet": resnet}
