"""Windows of an uncompressed WAV file, read straight from its bytes."""

import os
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from dsexplore.media.audio import Samples

BLOCK_SAMPLES = 2**16  # so that the bytes are still in the processor's cache when they are converted
# By codec: the type of a value, its bytes, and full scale. Three bytes are read as the upper ones of four.
TYPES = {
    "pcm_s16le": ("<i2", 2, 2**15),
    "pcm_s24le": ("<i4", 3, 2**31),
    "pcm_s32le": ("<i4", 4, 2**31),
    "pcm_f32le": ("<f4", 4, 1),
}
UNSTATED_SIZES = (0, 0xFFFFFFFF)  # of RF64, and of a writer into a pipe


@dataclass(frozen=True)
class Pcm:
    """Where the samples lie."""

    codec: str
    channels: int
    offset: int
    samples: int

    @classmethod
    def at(cls, stream: BinaryIO, offset: int, codec: str, channels: int) -> "Pcm | None":
        """`offset` is that of the first packet. None unless a chunk of plain samples starts there."""
        stream.seek(max(0, offset - 8))
        header = stream.read(8)
        stated = int.from_bytes(header[4:], "little")
        if codec not in TYPES or not header.startswith(b"data") or stated in UNSTATED_SIZES:
            return None
        size = min(stated, stream.seek(0, os.SEEK_END) - offset)
        return cls(codec, channels, offset, size // (TYPES[codec][1] * channels))

    def fill(self, stream: BinaryIO, start: int, out: Samples) -> int:
        """Write the samples from `start` on into `out`, and say how many there were."""
        dtype, width, full_scale = TYPES[self.codec]
        sample_bytes = width * self.channels
        count = max(0, min(len(out), self.samples - start))
        stream.seek(self.offset + start * sample_bytes)
        for at in range(0, count, BLOCK_SAMPLES):
            block = out[at : min(count, at + BLOCK_SAMPLES)]
            raw = stream.read(len(block) * sample_bytes)
            if len(raw) < len(block) * sample_bytes:  # the file has shrunk
                return at
            if width == 3:
                values = np.ndarray(block.shape, dtype, b"\0" + raw, strides=(sample_bytes, width)) & -256
            else:
                values = np.frombuffer(raw, dtype).reshape(block.shape)
            np.multiply(values, np.float32(1 / full_scale), out=block, dtype=np.float32)
        return count
