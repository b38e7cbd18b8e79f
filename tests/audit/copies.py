"""Copies of scans, as they arise when data is passed around. The benchmark plants these too."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageFont

CHANGES = ("cropped", "rescaled", "squeezed", "recompressed", "marked", "all", "all, marked")


def altered(image: np.ndarray, change: str, rng: np.random.Generator) -> np.ndarray:
    """A copy of a (1, row, column) image. "all" crops, rescales, changes the gamma and recompresses."""
    picture, every = Image.fromarray(image[0]).copy(), change.startswith("all")
    if change.endswith("marked"):
        draw_calipers(picture, rng)
        draw_text(picture, rng)
    if every or change == "cropped":
        left, top, right, bottom = rng.uniform(0, 0.2, 4) * np.tile(picture.size, 2)
        picture = picture.crop((round(left), round(top), picture.width - round(right), picture.height - round(bottom)))
    if every or change == "rescaled":
        factor = 2 ** rng.uniform(-1, 0.6)
        picture = picture.resize((round(picture.width * factor), round(picture.height * factor)))
    if change == "squeezed":
        picture = picture.resize((256, 256))
    if every:
        picture = picture.point((255 * np.linspace(0, 1, 256) ** rng.uniform(0.8, 1.25)).round().tolist())
    if every or change == "recompressed":
        picture.save(stream := io.BytesIO(), "JPEG", quality=int(rng.integers(30, 80)))
        picture = Image.open(stream)
    return np.array(picture)[None]


def draw_calipers(picture: Image.Image, rng: np.random.Generator) -> None:
    draw = ImageDraw.Draw(picture)
    ends = np.array([[0.3, 0.3], [0.6, 0.45]]) + rng.uniform(-0.08, 0.08, (2, 2))
    ends = (ends * picture.size).round()
    for x, y in ends:
        draw.line((x - 7, y, x + 7, y), fill=255, width=2)
        draw.line((x, y - 7, x, y + 7), fill=255, width=2)
    for x, y in np.linspace(ends[0], ends[1], int(np.hypot(*(ends[1] - ends[0])) / 8))[2:-2]:
        draw.rectangle((x, y, x + 1, y + 1), fill=255)


def draw_text(picture: Image.Image, rng: np.random.Generator, text: str = "LEFT BREAST 10:00") -> None:
    place = rng.uniform((0.1, 0.7), (0.3, 0.85)) * picture.size
    ImageDraw.Draw(picture).text(tuple(place.round()), text, fill=255, font=ImageFont.load_default(20))
