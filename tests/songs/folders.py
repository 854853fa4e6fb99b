"""Folders of short songs, as people have them."""

import numpy as np
import soundfile
from scipy.signal import lfilter

RATE = 8000
NAMES = ("drums", "bass", "other", "vocals")


def parts(seed, names=NAMES, seconds=2, rate=RATE):
    """Stereo stems of dull noise, after their mixture. The first is the quietest."""
    noise = np.random.default_rng(seed).normal(size=(len(names), round(seconds * rate), 2))
    stems = lfilter([0.02], [1, -0.9], noise, axis=1).astype(np.float32)
    stems[0] *= 0.2
    return {"mixture": stems.sum(axis=0), **dict(zip(names, stems, strict=True))}


def write(folder, stems, extension="wav", rate=RATE, subtype="PCM_16"):
    folder.mkdir(parents=True, exist_ok=True)
    for name, samples in stems.items():
        soundfile.write(folder / f"{name}.{extension}", samples, rate, subtype)
    return folder


def write_slakh(folder, seed, numbers):
    """A mixture above a folder of numbered stems, beside the notes that they were played from."""
    stems = parts(seed, [f"S{number:02}" for number in numbers], seconds=1)
    write(folder, {"mix": stems.pop("mixture")}, "flac")
    write(folder / "stems", stems, "flac")
    (folder / "MIDI").mkdir()
    (folder / "MIDI/S00.mid").write_bytes(b"MThd")
    (folder / "metadata.yaml").write_text("normalized: true")
    return folder
