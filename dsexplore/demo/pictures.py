"""Small landscapes, painted from a seed."""

import numpy as np
from PIL import Image, ImageColor

# The top of the sky, the horizon, the sun and the nearest hills.
PALETTES = {
    "dawn": ("#6a85c4", "#ffd9b0", "#fff6dc", "#39406b"),
    "noon": ("#3d93e0", "#d3efff", "#ffffe8", "#1f6b45"),
    "dusk": ("#45286e", "#ff8d5a", "#ffe29a", "#2a1538"),
    "night": ("#070d2b", "#2d4a85", "#eef2ff", "#060a1c"),
    "desert": ("#58aed6", "#ffe9bd", "#fffbe9", "#a8501f"),
}
CLASSES = list(PALETTES)


def _side(across: float) -> str:
    if across < 0.4:
        return "on the left"
    if across > 0.6:
        return "on the right"
    return "in the middle"


def landscape(index: int, seed: int = 0, size: int = 160) -> tuple[Image.Image, int, str]:
    """A picture, its class and its caption."""
    chance = np.random.default_rng([seed, index])
    label = int(chance.integers(len(CLASSES)))
    ridges = int(chance.integers(3, 6))
    top, horizon, sun, land = (np.array(ImageColor.getrgb(colour), np.float32) for colour in PALETTES[CLASSES[label]])
    y, x = (axis[..., None].astype(np.float32) / size for axis in np.ogrid[:size, :size])
    pixels = np.broadcast_to(top + (horizon - top) * np.clip(y / 0.6, 0, 1), (size, size, 3)).copy()
    if CLASSES[label] == "night":
        pixels[chance.integers(size, size=40), chance.integers(size, size=40)] = 220
    across = chance.uniform(0.15, 0.85)
    distance = np.hypot(x - across, y - chance.uniform(0.18, 0.4))
    pixels += (sun - pixels) * np.clip(np.clip((0.07 - distance) * size, 0, 1) + 0.5 * np.exp(-7 * distance), 0, 1)
    for ridge in range(ridges):
        near = (ridge + 1) / ridges
        waves = sum(np.sin(x * 5 * k * chance.uniform(0.8, 1.2) + chance.uniform(0, 7)) / k for k in (1, 2, 4, 9))
        cover = np.clip((y - 0.42 - 0.42 * near - 0.05 * waves) * size, 0, 1)
        pixels += (horizon + (land - horizon) * (0.2 + 0.8 * near) - pixels) * cover
    light = "moon" if CLASSES[label] == "night" else "sun"
    caption = f"{ridges} ridges, the {light} {_side(across)}"
    return Image.fromarray(pixels.astype(np.uint8)), label, caption
