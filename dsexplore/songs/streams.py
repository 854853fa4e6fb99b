"""The streams of a stem file from their start, on several cores.

Decoding packet by packet spends half of its time in Python, under the interpreter's lock. A filter graph does it all
inside FFmpeg, and hands over long blocks.
"""

import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import av
import numpy as np

from dsexplore.measure.allowance import core_count
from dsexplore.media.audio import Samples

BLOCK_SAMPLES = 2**15  # few turns of Python, in a block that stays in the processor's cache


def fill_from_start(path: str, outs: Mapping[int, Samples]) -> dict[int, int]:
    """`outs` are by the index of a stream in a local MP4 file. Says how far each was filled before any error."""
    with ThreadPoolExecutor(min(len(outs), 2 * core_count())) as pool:  # five streams do not divide among two cores
        return dict(zip(outs, pool.map(lambda index: _fill(path, index, outs[index]), outs), strict=True))


def _fill(path: str, index: int, out: Samples) -> int:
    filled = 0
    with suppress(av.FFmpegError, UnicodeError):  # which is also how the end is told
        graph = av.filter.Graph()
        # The protocol and the format are named, so that neither the file's name nor its content can pick another.
        source = graph.add("amovie", filename=f"file:{os.path.abspath(path)}", f="mov", si=str(index), dec_threads="1")
        blocks = graph.add("asetnsamples", f"n={BLOCK_SAMPLES}:p=0")
        graph.link_nodes(source, blocks, graph.add("aformat", "sample_fmts=flt"), graph.add("abuffersink"))
        graph.configure()
        while filled < len(out):
            frame = graph.pull()
            if frame.layout.nb_channels != out.shape[1]:
                break
            count = min(frame.samples, len(out) - filled)
            values = np.frombuffer(frame.planes[0], np.float32, count * out.shape[1])
            out[filled : filled + count] = values.reshape(count, -1)
            filled += count
    return filled
