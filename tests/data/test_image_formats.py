"""What the declared minimum of Pillow must read."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cdrop_cli.api import plan_sweep


@pytest.mark.parametrize("suffix", ["avif", "webp", "jp2"])
def test_formats_that_depend_on_pillows_build_are_read(tiny, suffix):
    for shade in range(40, 240, 5):
        (folder := Path("photos", "dark" if shade < 140 else "light")).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (shade, 100, 100)).save(folder / f"{shade}.{suffix}", quality=100)
    planned = plan_sweep([tiny(dataset={"name": "folder", "path": "photos"})], ["train.batch_size=4"], device="cpu")
    _, splits = planned.crew.environment.materials(planned.runs[0])
    reds = splits.train.inputs[..., 0].mean((1, 2))
    assert np.array_equal(reds > 137.5, splits.train.labels == 1)
