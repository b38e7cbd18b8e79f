"""What `--mask-value` asks for, and choosing by it among named segments."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

from sonocad.images.faults import Unusable

_LISTED = 8


@dataclass(frozen=True)
class Choice:
    """A parsed `--mask-value`, such as `2`, `lesion`, `0xff0000`, `filled` or `2:as-drawn`.

    Attributes:
        label: The number or name to take. None takes a mask's only label.
        filled: Whether to add all that the label encloses.
        as_drawn: Whether to accept a mask that looks like an outline, or looks inverted.
    """

    label: int | str | None = None
    filled: bool = False
    as_drawn: bool = False

    @classmethod
    def parse(cls, value: int | str | None) -> Self:
        text = "" if value is None else str(value).strip()
        label, _, mode = text.rpartition(":")
        if mode not in ("filled", "as-drawn"):
            label, mode = text, ""
        if re.fullmatch(r"[0-9]+|0x[0-9a-f]+", label.lower()):
            return cls(int(label, 16 if "x" in label.lower() else 10), mode == "filled", mode == "as-drawn")
        return cls(label or None, mode == "filled", mode == "as-drawn")

    def option(self, mode: str) -> str:
        """The option that takes the same label in another mode."""
        return f"--mask-value {mode if self.label is None else _quoted(f'{self.label}:{mode}')}"


class Segment(NamedTuple):
    """A label of a format that lists its labels. Some formats give only a number, or only a name."""

    number: int | None
    name: str | None


def choose_segments(drawn: Iterable[Segment], choice: Choice) -> set[Segment]:
    """The segments that `choice` takes, of those in which something is drawn."""
    segments, label = list(dict.fromkeys(drawn)), choice.label
    named = {one for one in segments if one.name and one.name.casefold() == str(label).casefold()}
    numbered = any(one.number is not None for one in segments)
    if isinstance(label, int) and numbered:
        return {one for one in segments if one.number == label}
    if named or (isinstance(label, str) and any(one.name for one in segments)):
        return named
    if not segments or (label in (None, 1) and len(segments) == 1):
        return set(segments)
    options = [_quoted(one.name) if one.name else str(one.number or 1) for one in segments]
    if label is not None:
        raise Unusable(f"has no label {label}, only {', '.join(options[:_LISTED])}; add --mask-value {options[0]}")
    listed = [" ".join(str(part) for part in one if part is not None) or "unnamed" for one in segments]
    raise several_labels(listed, options[0])


def several_labels(listed: list[str], example: str) -> Unusable:
    shown = ", ".join(listed[:_LISTED]) + (", ..." if len(listed) > _LISTED else "")
    return Unusable(f"has several labels ({shown}); choose one, as in --mask-value {example}")


def _quoted(text: str) -> str:
    return text if re.fullmatch(r"[\w:.-]+", text) else f'"{text}"'
