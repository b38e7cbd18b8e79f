"""Made-up names drawn on real scans, and an OCR reader that is told where to look for them."""

import io
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from sonocad.onnx_runtime import open_session
from sonocad.screen.scan_area import find_scan_area

_LATIN_FONTS = ("DejaVuSans", "DejaVuSans-Bold", "DejaVuSansMono", "DejaVuSerif", "DejaVuSans-Oblique", "cmss10")
_SYLLABLES = ("ka", "ro", "mil", "ber", "son", "li", "wa", "nez", "to", "vic", "an", "gu", "ste", "ph", "ja", "dor")
_SURNAMES = "王李张刘陈杨黄赵吴周徐孙马朱胡郭何林罗高"
_GIVEN_NAMES = "伟芳娜敏静丽强磊军洋勇艳杰娟涛明超秀兰霞平刚桂英华玉梅红"


@dataclass(frozen=True)
class Name:
    """A planted name. `size` is the font's size in pixels, and `angle` is in degrees, anticlockwise."""

    text: str
    size: int
    angle: float
    contrast: int
    centre: tuple[int, int]
    length: int
    ink: np.ndarray


def plant_name(image: np.ndarray, rng: np.random.Generator, chinese_font: Path) -> tuple[np.ndarray, Name]:
    """Draw a name with its centre on the tissue of a uint8 (channel, row, column) scan. The edge may cut it.

    A third are Chinese. A quarter are level, a quarter upright, and the rest at any angle. The ink has one grey level,
    25 to 150 levels from the mean of the tissue under it. Half of the pictures then go through JPEG.
    """
    size = round(rng.uniform(12, 26) * max(1, max(image.shape) / 800))
    if rng.random() < 1 / 3:
        text = rng.choice(list(_SURNAMES)) + "".join(rng.choice(list(_GIVEN_NAMES), rng.integers(1, 3)))
        size += 2
        font = ImageFont.truetype(chinese_font, size)
    else:
        text = ", ".join("".join(rng.choice(_SYLLABLES, rng.integers(2, 4))).title() for _ in range(2))
        if rng.random() < 0.5:
            text = text.upper()
        font = ImageFont.truetype(
            Path(matplotlib.get_data_path(), "fonts/ttf", f"{rng.choice(_LATIN_FONTS)}.ttf"), size
        )
    if rng.random() < 0.5:
        text += f" {rng.integers(1, 29):02}.{rng.integers(1, 13):02}.{rng.integers(1930, 2005)}"
    angle = rng.choice([0, rng.choice([90, 270]), rng.uniform(0, 360), rng.uniform(0, 360)])
    length = round(font.getlength(text))
    label = Image.new("L", (length + 8, 2 * size))
    ImageDraw.Draw(label).text((label.width / 2, size), text, 255, font, anchor="mm")
    label = label.rotate(angle, Image.Resampling.BICUBIC, expand=True)
    row, column = rng.choice(np.argwhere(find_scan_area(image))).tolist()
    layer = Image.new("L", image.shape[:0:-1])
    layer.paste(label, (column - label.width // 2, row - label.height // 2))
    opacity = np.asarray(layer) / np.float32(255)
    ink = opacity > 0.3
    contrast = round(25 * 6 ** rng.random())
    ground = image[:, ink].mean()
    fitting = [level for level in (ground + contrast, ground - contrast) if 0 <= level <= 255] or [255]
    level = fitting[-1] if rng.random() < 0.3 else fitting[0]
    planted = np.rint(image + (np.float32(level) - image) * opacity).astype(np.uint8)
    if rng.random() < 0.5:
        Image.fromarray(np.moveaxis(planted, 0, -1).squeeze()).save(stream := io.BytesIO(), "JPEG", quality=85)
        planted = np.moveaxis(np.atleast_3d(np.asarray(Image.open(stream))), -1, 0).copy()
    return planted, Name(text, size, angle, contrast, (column, row), length, ink)


def cut_out(image: np.ndarray, name: Name) -> Image.Image:
    """The place of a name, turned level."""
    picture = Image.fromarray(image.max(axis=0))
    width, height = name.length + name.size, round(1.6 * name.size)
    cos, sin = np.cos(np.radians(name.angle)), np.sin(np.radians(name.angle))
    x, y = name.centre[0] - (cos * width + sin * height) / 2, name.centre[1] + (sin * width - cos * height) / 2
    matrix = cos, sin, x, -sin, cos, y
    return picture.transform((width, height), Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC)


class Reader:
    """PP-OCR's recogniser. It is given each name's place and angle, so it does not depend on any text detector."""

    def __init__(self, model: Path) -> None:
        self.session = open_session(model)
        self.alphabet = ["", *self.session.get_modelmeta().custom_metadata_map["character"].splitlines(), " "]

    def read(self, line: Image.Image) -> str:
        pixels = np.asarray(line.resize((round(48 * line.width / line.height), 48)), np.float32)
        pixels = (pixels - pixels.min()) / max(np.ptp(pixels), 1) * 2 - 1
        best = self.session.run(None, {"x": np.stack([pixels] * 3)[None]})[0][0].argmax(axis=1)
        return "".join(self.alphabet[index] for index in best[np.diff(best, prepend=0) != 0])

    def is_legible(self, image: np.ndarray, name: Name) -> bool:
        """Whether four characters in a row are read, or two Chinese ones."""
        read, written = (text.upper().replace(" ", "") for text in (self.read(cut_out(image, name)), name.text))
        runs = [
            read[start : start + size] for start, _, size in SequenceMatcher(a=read, b=written).get_matching_blocks()
        ]
        return any(len(run) >= 4 or sum(not letter.isascii() for letter in run) >= 2 for run in runs)
