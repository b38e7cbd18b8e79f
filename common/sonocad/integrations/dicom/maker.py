"""What each exported object says about where it came from."""

import re
from dataclasses import dataclass
from typing import Any

from sonocad import __version__


@dataclass(frozen=True, kw_only=True)
class Maker:
    """The model that made the predictions."""

    bundle: str
    digest: str
    """SHA-256 of its weights, which tells two runs of one bundle apart."""
    simulated: bool

    @property
    def name(self) -> str:
        return long_string(f"sonocad {self.bundle}")

    @property
    def uid(self) -> str:
        return f"2.25.{int(self.digest[:32], 16)}"

    @property
    def label(self) -> str:
        """A short warning, for the fields that a viewer lists."""
        return "RESEARCH ONLY, model trained on simulated data" if self.simulated else "RESEARCH ONLY"

    @property
    def notice(self) -> str:
        notice = "Research output of a model, not for diagnosis or treatment. No person has verified it."
        if self.simulated:
            notice += " The model was trained on simulated scans, so it says nothing about a real patient."
        return notice

    def new_series(self, description: str, number: int) -> dict[str, Any]:
        """highdicom's arguments for an object in a series of its own."""
        from pydicom.uid import generate_uid

        return {
            "series_instance_uid": generate_uid(prefix=None),
            "sop_instance_uid": generate_uid(prefix=None),
            "series_number": number,
            "instance_number": 1,
            "series_description": f"{self.label}: {description}",
            "content_qualification": "RESEARCH",
            "manufacturer": "sonocad",
            "manufacturer_model_name": self.name,
            "software_versions": __version__,
            "device_serial_number": self.digest[:16],
            "specific_character_set": "ISO_IR 192",
        }


def long_string(text: str) -> str:
    """Fit the user's text into DICOM's LO, which holds 64 bytes and takes a backslash to start another value."""
    return re.sub(r"[\\\x00-\x1f]", " ", text).encode()[:64].decode(errors="ignore").strip()
