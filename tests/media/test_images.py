import io

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from dsexplore.media import images

NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (300, 700, 3), "u1"))


@pytest.mark.parametrize("side", [100, 1000])
@pytest.mark.parametrize("orientation", [1, 3, 6])
@pytest.mark.parametrize("mode", ["RGB", "L", "P"])
def test_a_preview_is_pillows_upright_thumbnail(mode, orientation, side):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = orientation
    NOISE.convert(mode).save(buffer := io.BytesIO(), "png", exif=exif)
    expected = ImageOps.exif_transpose(Image.open(buffer)).convert("RGB")
    expected.thumbnail((side, side))
    np.testing.assert_array_equal(images.decode(lambda: io.BytesIO(buffer.getvalue()), side), expected)


def test_shrinking_leaves_the_users_picture_alone():
    assert images.shrink(NOISE, 70).size == (70, 30) and NOISE.size == (700, 300)
    assert images.shrink(NOISE, 1000) is not NOISE
