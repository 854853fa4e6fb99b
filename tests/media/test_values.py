"""The table and the deep check go by one description of a value."""

import gzip
import io

import numpy as np
import pytest
from PIL import Image

from dsexplore.data.measurements import facts_of
from dsexplore.media.audio import to_wav
from dsexplore.media.values import Unread, describe, understand


def saved(save):
    buffer = io.BytesIO()
    save(buffer)
    return buffer.getvalue()


PNG = saved(lambda buffer: Image.effect_noise((24, 16), 50).save(buffer, "png"))
NPY = saved(lambda buffer: np.save(buffer, np.arange(20)))
WAV = to_wav(np.zeros((800, 1), "f4"), 8000)
CASES = {
    "an integer member": (b"12", "cls", "plain", "plain", "number"),
    "a JSON member": (b'{"a": 1}', "json", "json", "json", "object"),
    "an image with no hint": (PNG, "", "image", "image", "image"),
    "a packed image": (gzip.compress(PNG), "png.gz", "image", "image", "image"),
    "stored audio": ({"bytes": WAV, "path": None}, "audio", "audio", "audio", "audio"),
    "samples": ({"array": [0.0, 0.5], "sampling_rate": 8000}, "", "audio", "audio", "audio"),
    "an npy member": (NPY, "npy", "array", "array", "array"),
    "a few numbers": ([1, 2.5], "", "array", "json", "array"),
    "ragged numbers": ([[1], [1, 2]], "", "list", "json", "list"),
    "a pickle": (PNG, "pth", "binary", "binary", "binary"),
    "text that starts like an image": (b"P1 1st place", "", "text", "text", "text"),
    "text under the name of an image": (b"<html>", "jpg", "unreadable", "error", "unreadable"),
    "an image under the name of JSON": (PNG, "json", "unreadable", "error", "unreadable"),
    "a file that is gone": ({"bytes": None, "path": "no/such.png"}, "image", "missing", "error", "unreadable"),
    "too much for a preview": (Unread.too_large(2**30), "", "unread", "binary", "other"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_value_is_shown_and_measured_as_it_is_described(name):
    value, hint, described, shown, measured = CASES[name]
    assert describe(value, hint).kind == describe(value, hint, decode=True).kind == described
    assert understand(value, hint).kind == shown
    assert facts_of(value, hint).kind == facts_of(value, hint, decode=True).kind == measured


@pytest.mark.parametrize(("value", "hint"), [(PNG[:-80], "png"), (PNG[:-80], ""), (NPY, "png")], ids=range(3))
def test_what_only_decoding_finds(value, hint):
    assert understand(value, hint).kind != "error" and facts_of(value, hint).fault is None
    assert facts_of(value, hint, decode=True).fault[0] == "undecodable"
