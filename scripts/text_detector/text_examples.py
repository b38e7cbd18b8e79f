"""Training pictures for the text detector: pieces of real scans, with made-up text and calipers drawn on them."""

import io
import string
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from planted_names import Reader

SIDE = 160
TEXT, UNSURE = 255, 128
"""Values of a target. The rest is 0."""

_CHINESE_FONTS = ("wqy", "gbsn", "unifont")
_ALPHABETS = ((0x410, 0x450), (0x3B1, 0x3CA), (0x627, 0x63B), (0x5D0, 0x5EB), (0x30A1, 0x30F7), (0xAC00, 0xD7A4))
_COLOURS = ((255, 255, 255), (255, 255, 0), (230, 220, 110), (0, 255, 0), (0, 220, 255), (255, 150, 0), (110, 110, 255))
_font = cache(partial(ImageFont.truetype, layout_engine=ImageFont.Layout.BASIC))


@dataclass(frozen=True)
class Background:
    """A scan, the places (row, column) of its tissue, and the target for the text that it already has."""

    picture: Image.Image
    places: np.ndarray
    target: Image.Image

    @property
    def is_small(self) -> bool:
        """Such a scan is searched at its own size, where its fine speckle and dotted lines look most like text."""
        return self.picture.width * self.picture.height < 480**2


def label_own_text(picture: Image.Image, detector: Any, reader: Reader) -> Image.Image:
    """The target for a real scan: what PP-OCR both detects and reads is text, and other long finds are unsure."""
    size = [max(32, round(side * 520 / np.sqrt(np.prod(picture.size)) / 32) * 32) for side in picture.size]
    pixels = np.asarray(picture.resize((size[0], size[1])), np.float32).transpose(2, 0, 1) / 127.5 - 1
    cores = Image.fromarray(detector.run(None, {"x": pixels[None]})[0][0, 0] > 0.2).resize(picture.size)
    target = Image.new("L", picture.size)
    for rows, columns in ndimage.find_objects(ndimage.label(cores)[0]):
        height, width = rows.stop - rows.start, columns.stop - columns.start
        margin = round(0.6 * min(height, width)) + 2
        box = columns.start - margin, rows.start - margin, columns.stop + margin, rows.stop + margin
        read = reader.read(picture.crop(box).convert("L"))
        if sum(letter.isalnum() and letter.isascii() for letter in read) >= 2 and height < 40:
            target.paste(TEXT, box)
        elif width > 3 * height and height < 20 and any(map(str.isalnum, read)):
            target.paste(UNSURE, box)
    return target


def checked(background: Background) -> Background:
    """Mend PP-OCR's labels. It reads letters into speckle and calipers, and misses small text beside the scan."""
    target, grey = np.array(background.target), np.asarray(background.picture.convert("L"), np.int16)
    for window in ndimage.find_objects(ndimage.label(target)[0]):
        if (np.abs(np.diff(grey[window], axis=1)) > 45).sum() < 8:
            target[window] = 0
        elif target[window].shape[1] < 26:
            target[window] = UNSURE
    tissue = np.zeros([-(-side // 8) for side in target.shape], bool)
    tissue[tuple(background.places.T // 8)] = True
    beside = ~np.asarray(Image.fromarray(tissue).resize(background.picture.size))
    target[beside & (target == 0) & (ndimage.maximum_filter(grey, 15) > 90)] = UNSURE
    return replace(background, target=Image.fromarray(target))


def example(background: Background, fonts: Sequence[Path], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A (3, SIDE, SIDE) picture, and its target at an eighth of that size."""
    scale = rng.uniform(0.85 if background.is_small else 0.55, 1.1)
    width, height = (round(SIDE / scale * rng.uniform(0.93, 1.07)) for _ in range(2))
    row, column = rng.choice(background.places)
    left = int(np.clip(column - width // 2, 0, max(0, background.picture.width - width)))
    top = int(np.clip(row - height // 2, 0, max(0, background.picture.height - height)))
    box = left, top, left + width, top + height
    picture, target = background.picture.crop(box), background.target.crop(box)
    if rng.random() < 0.5:
        picture, target = (own.transpose(Image.Transpose.FLIP_LEFT_RIGHT) for own in (picture, target))
    if rng.random() < 0.6:
        curve = (np.linspace(0, 1, 256) ** rng.uniform(0.65, 1.4) * 255 * rng.uniform(0.8, 1.3)).clip(0, 255)
        tint = rng.uniform(0.6, 1, 3) if rng.random() < 0.15 else np.ones(3)
        picture = picture.point(np.outer(tint, curve).astype(int).ravel().tolist())
    if rng.random() < 0.45:
        _draw_calipers(picture, fonts, rng)
    for _ in range(rng.choice(4, p=(0.3, 0.35, 0.25, 0.1))):
        _draw_text(picture, target, fonts, scale, rng)
    if rng.random() < 0.5:
        picture.save(stream := io.BytesIO(), "JPEG", quality=int(rng.integers(50, 96)))
        picture = Image.open(stream)
    picture = picture.resize((SIDE, SIDE), Image.Resampling.BICUBIC)
    cells = target.resize((SIDE // 8, SIDE // 8), Image.Resampling.NEAREST)
    return np.asarray(picture).transpose(2, 0, 1), np.asarray(cells)


def _words(font: Path, rng: np.random.Generator) -> str:
    def word(letters: Sequence[str], shortest: int, longest: int) -> str:
        return "".join(letters[index] for index in rng.integers(len(letters), size=rng.integers(shortest, longest + 1)))

    if font.name.startswith(_CHINESE_FONTS) and rng.random() < 0.85:
        # The commonest characters, which are the first level of GB 2312.
        codes = rng.integers((0xB0, 0xA1), (0xD7, 0xFF), (rng.integers(2, 5), 2))
        words = [bytes(codes.ravel().tolist()).decode("gb2312")]
    elif font.name.startswith(("FreeSerif.", "unifont")):
        start, stop = _ALPHABETS[rng.integers(len(_ALPHABETS) if "unifont" in font.name else 4)]
        words = ["".join(map(chr, rng.integers(start, stop, rng.integers(3, 9))))]
    else:
        case = (str.upper, str.title)[rng.integers(2)]
        words = [case(word(string.ascii_lowercase + "aeiou", 2, 9)) for _ in range(rng.integers(1, 4))]
    if rng.random() < 0.4:
        words.append(str(rng.choice(list("./-"))).join(word(string.digits, 2, 4) for _ in range(rng.integers(1, 4))))
    return str(rng.choice([" ", " ", ", ", "^"])).join(words[:: rng.choice([1, -1])])


def _draw_text(
    picture: Image.Image, target: Image.Image, fonts: Sequence[Path], scale: float, rng: np.random.Generator
) -> None:
    if rng.random() < 0.35:
        fonts = [font for font in fonts if font.name.startswith(_CHINESE_FONTS)]
    file = fonts[int(rng.integers(len(fonts)))]
    shown_size = 7 * (3 if rng.random() < 0.88 else 8) ** rng.random()
    size = max(8, round(shown_size / scale))
    font, words = _font(file, size), _words(file, rng)
    initials = rng.random() < 0.1
    if initials:
        words = "".join(rng.choice(list(string.ascii_uppercase), 2))
    label = Image.new("L", (round(font.getlength(words)) + 2 * size, 2 * size))
    draw = ImageDraw.Draw(label)
    draw.fontmode = "1" if rng.random() < 0.15 else "L"
    draw.text((size, size), words, 255, font, anchor="lm")
    x0, y0, x1, y1 = label.getbbox() or (0, 0, 0, 0)
    outline = Image.new("L", label.size)
    # At least one cell thick, however small the text.
    margin = round(max(0.15 * size, 3 / scale))
    outline.paste(255, (x0 - margin, y0 - margin, x1 + margin, y1 + margin))
    angle = rng.choice([0, 0, 90, 270, *rng.uniform(0, 360, 4)])
    label, outline = label.rotate(angle, Image.Resampling.BICUBIC, True), outline.rotate(angle, expand=True)
    x, y = rng.uniform(0, picture.size).astype(int).tolist()
    if rng.random() < 0.08:  # cut lengthwise by an edge
        x, y = (x, rng.choice([0, picture.height])) if angle == 0 else (rng.choice([0, picture.width]), y)
    layer = Image.new("L", picture.size)
    corner = x - label.width // 2, y - label.height // 2
    layer.paste(label, corner)
    under = np.asarray(picture)[np.asarray(layer) > 80]
    if len(under) < size:
        return
    contrast = 22 * 8 ** (rng.random() ** 1.4)
    fitting = [level for level in under.mean() + np.array([contrast, -contrast]) if 0 <= level <= 255] or [255]
    colour: tuple[int, ...] = (int(fitting[-1] if rng.random() < 0.3 else fitting[0]),) * 3
    if initials or rng.random() < 0.15:
        colour = _COLOURS[rng.integers(len(_COLOURS))]
        if rng.random() < 0.2:
            picture.paste((int(rng.integers(60)),) * 3, corner, outline)
    elif rng.random() < 0.15:  # as a watermark
        colour = (255 * int(under.mean() < 150),) * 3
        layer = layer.point(lambda value: value * min(1, contrast / 150))
    picture.paste(colour, mask=layer)
    target.paste(TEXT, corner, outline)


def _draw_calipers(picture: Image.Image, fonts: Sequence[Path], rng: np.random.Generator) -> None:
    """These lie on lesions and name nobody, so they are not text, and nor are their numbers."""
    draw = ImageDraw.Draw(picture)
    colour = _COLOURS[rng.choice([0, 2, int(rng.integers(len(_COLOURS)))])]
    arm, width = int(rng.integers(3, 10)), int(rng.integers(1, 3))
    centre, reach = rng.uniform(0, picture.size), rng.uniform(12, 90)
    for number in range(1, rng.integers(2, 4)):
        ends = centre + np.outer((1, -1), rng.normal(0, reach, 2))
        for x, y in ends:
            for dx, dy in ((arm, 0), (0, arm)) if rng.random() < 0.7 else ((arm, arm), (arm, -arm)):
                draw.line((x - dx, y - dy, x + dx, y + dy), colour, width)
        if rng.random() < 0.5:
            draw.text(
                tuple(ends[0] + arm), str(number), colour, _font(fonts[int(rng.integers(len(fonts)))], 2 * arm + 4)
            )
        if rng.random() < 0.8:
            # Drawn large and shrunk, since on a reduced screen the dots are faint and soft.
            dots = Image.new("L", (2 * picture.width, 2 * picture.height))
            pen, opacity = ImageDraw.Draw(dots), int(rng.uniform(110, 255))
            count = int(np.hypot(*(ends[0] - ends[1])) / (2.5 * 5 ** rng.random()))
            for x, y in np.linspace(2 * ends[0], 2 * ends[1], count).astype(int):
                pen.rectangle((x, y, x + 2 * width - 1, y + 2 * width - 1), opacity)
            picture.paste(colour, mask=dots.reduce(2))
