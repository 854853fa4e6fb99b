"""Short tunes, played from a seed."""

from functools import cache
from pathlib import Path

import numpy as np

from dsexplore.media.audio import Samples

RATE = 16_000
SONG_RATE = 44_100
CHORDS = ((48, 52, 55), (45, 48, 52), (41, 45, 48), (43, 47, 50))  # C, A minor, F, G
PENTATONIC = (60, 62, 64, 67, 69, 72, 74, 76)  # MIDI notes that sound well in any order
NOTE_NAMES = ("C", "C#", "D", "D#", "E", "F", "F#", "G", "G#", "A", "A#", "B")


def pluck(note: int, seconds: float, rate: int, decay: float = 4.0) -> Samples:
    """One soft, bell-like note that starts and ends at zero."""
    time = np.arange(round(seconds * rate)) / rate
    phase = 2 * np.pi * 440 * 2 ** ((note - 69) / 12) * time
    tone = sum(np.sin(k * phase) * np.exp(-decay * k**0.7 * time) / k**1.5 for k in (1, 2, 3, 4))
    return (tone * np.minimum(1, np.minimum(time / 0.006, (seconds - time) / 0.05))).astype(np.float32)


def melody(index: int, seed: int = 0) -> tuple[Samples, str]:
    """A mono tune of about two seconds at `RATE`, and the names of its notes."""
    chance = np.random.default_rng([seed, index])
    steps = np.abs(chance.integers(8) + np.cumsum(chance.choice([-2, -1, 1, 2], chance.integers(5, 9))))
    notes = [PENTATONIC[7 - abs(7 - step % 14)] for step in steps]
    beat = RATE // 4
    samples = np.zeros(beat * (len(notes) - 1) + RATE, np.float32)
    for at, note in enumerate(notes):
        samples[at * beat : at * beat + RATE] += 0.3 * pluck(note, 1.0, RATE)
    return samples[:, None], " ".join(f"{NOTE_NAMES[note % 12]}{note // 12 - 1}" for note in notes)


def band(seconds: float, seed: int = 0) -> dict[str, Samples]:
    """Four stereo parts at `SONG_RATE`, after the mixture that is their sum."""
    chance = np.random.default_rng(seed)
    length = round(seconds * SONG_RATE)
    half_beat = round(30 / chance.integers(88, 112) * SONG_RATE)
    key = int(chance.integers(-2, 3))
    parts = {name: np.zeros((length, 2), np.float32) for name in ("drums", "bass", "other", "vocals")}
    time = np.arange(SONG_RATE // 4) / SONG_RATE
    noise = np.diff(chance.normal(size=len(time) + 1))
    kick = np.sin(2 * np.pi * (48 * time - 3 * np.exp(-30 * time) + 3)) * np.exp(-22 * time)
    snare = (0.12 * noise + 0.4 * np.sin(2 * np.pi * 190 * time)) * np.exp(-30 * time)
    hat = 0.05 * noise * np.exp(-90 * time)
    note = cache(lambda pitch, ring, decay: pluck(pitch + key, ring, SONG_RATE, decay))

    def add(part: str, step: int, sound: np.ndarray, left: float, right: float) -> None:
        stretch = parts[part][step * half_beat :][: len(sound)]
        stretch += sound[: len(stretch), None] * np.array([left, right], np.float32)

    tune = 3
    for step in range(length // half_beat + 1):
        chord = CHORDS[step // 8 % 4]
        add("drums", step, (kick, hat, snare, hat)[step % 4], 0.3, 0.3)
        if step % 8 in (0, 3, 4, 6):
            add("bass", step, note(chord[0] - 12, 0.6, 3), 0.14, 0.14)
        add("other", step, note(chord[(0, 1, 2, 1)[step % 4]] + 12, 1.2, 3), 0.07, 0.04)
        if step >= 8 and step % 16 < 13 and chance.random() < 0.6:
            tune = int(np.clip(tune + chance.choice([-2, -1, 1, 2]), 0, len(PENTATONIC) - 1))
            add("vocals", step, note(PENTATONIC[tune] + 12, 1.0, 2.5), 0.08, 0.11)
    return {"mixture": np.sum(list(parts.values()), axis=0), **parts}


def write_stem_file(path: Path, stems: dict[str, Samples], rate: int, codec: str = "aac") -> None:
    """Stereo stems as the named streams of one MP4 file."""
    import av

    # Without noise substitution, which would decode differently after each seek.
    options = {"aac_pns": "0", "aac_coder": "fast"} if codec == "aac" else {}
    with av.open(str(path), "w", format="mp4") as container:
        streams = [container.add_stream(codec, rate=rate, layout="stereo", options=options) for _ in stems]
        for stream, name in zip(streams, stems, strict=True):
            stream.metadata["handler_name"] = name
        for at in range(0, max(map(len, stems.values())), rate):
            for stream, samples in zip(streams, stems.values(), strict=True):
                if at < len(samples):
                    frame = av.AudioFrame.from_ndarray(samples[at : at + rate].reshape(1, -1), "flt", "stereo")
                    frame.rate = rate
                    frame.pts = at
                    container.mux(stream.encode(frame))
        for stream in streams:
            container.mux(stream.encode())
