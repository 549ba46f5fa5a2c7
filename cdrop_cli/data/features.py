"""Frozen features from a pretrained timm model."""

import logging

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cdrop_cli.base.digests import digest
from cdrop_cli.base.errors import InputError, describe, missing_extra, unknown
from cdrop_cli.data.cache import cached
from cdrop_cli.data.dataset import Array

log = logging.getLogger(__name__)


class Backbone(nn.Module):
    """Images N×C×H×W from 0 to 1 → features N×D×1×1."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str) -> None:
        super().__init__()
        try:
            import timm
        except ImportError:
            raise missing_extra("dataset.features", "features") from None
        if ":" not in name and not timm.is_model(name):
            raise InputError(f"dataset.features: {unknown('timm model', name, timm.list_models())}")
        try:
            self.network = timm.create_model(name, pretrained=True, num_classes=0)
        except Exception as error:
            raise InputError(f"dataset.features: the weights of {name} cannot be loaded: {describe(error)}") from error
        expects = timm.data.resolve_model_data_config(self.network)
        self.size = tuple(expects["input_size"][1:])
        for statistic in ("mean", "std"):
            self.register_buffer(statistic, torch.tensor(expects[statistic]).view(-1, 1, 1))
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[2:] != self.size:
            images = F.interpolate(images, self.size, mode="bilinear", antialias=True)
        return self.network((images - self.mean) / self.std)[:, :, None, None]


def features_of(images: Array, name: str) -> Array:
    """N×D features of uint8 images, computed once and cached."""
    if (channels := images.shape[3]) not in (1, 3):
        raise InputError(f"dataset.features: {name} takes grey or RGB images, but these have {channels} channels")

    def compute() -> Array:
        device = "cuda" if torch.cuda.is_available() else "cpu"
        backbone = Backbone(name).to(device)
        log.info("Computing %s features of %s images", name, f"{len(images):,}")
        with torch.inference_mode():
            batches = torch.from_numpy(images).permute(0, 3, 1, 2).split(16)
            return np.concatenate([backbone(batch.to(device) / 255).flatten(1).cpu() for batch in batches])

    return cached("feature-vectors", digest(name, images.shape, images.data), compute)
