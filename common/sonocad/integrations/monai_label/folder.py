"""The folder that holds all that labelling writes. MONAI Label knows it as the app's folder."""

import hashlib
import logging
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from sonocad.bundle.run_format import RECORD
from sonocad.cohort import Case
from sonocad.cohort.inspection import array_digest
from sonocad.csv_file import write_csv
from sonocad.errors import ImageError, Refusal
from sonocad.files import read_json, write_json
from sonocad.images import load_image
from sonocad.integrations.monai_label.exchange import is_whole

logger = logging.getLogger(__name__)

RETRY_SECONDS = 1.0

_APP_DEFAULTS: dict[str, Any] = {"table": {}, "folder_classes": [], "reader": None, "unaided": False}
_MAIN = (
    '"""For `monailabel start_server --app` with this folder."""\n\n'
    "from sonocad.integrations.monai_label.app import SonocadApp\n"
)


def scan_digest(case: Case, *, volumes: bool) -> str | None:
    """Hash a scan's pixels, which stay the same if it is anonymised again. Gives None if it cannot be read."""
    try:
        return array_digest(load_image(case.image, None if is_whole(case, volumes=volumes) else case.frame).display())
    except ImageError:
        return None


@dataclass
class LabelFolder:
    path: Path
    _retry: threading.Thread | None = None

    @property
    def table(self) -> Path:
        return self.path / "labels.csv"

    @property
    def _waiting_table(self) -> Path:
        """The newest table, until it can take the place of `table`."""
        return self.path / "labels.csv.new"

    @property
    def corrections(self) -> Path:
        return self.path / "corrections.json"

    @property
    def vocabulary(self) -> Path:
        return self.path / "vocabulary.json"

    @property
    def identity(self) -> str:
        """Tells a browser's edits for this folder from those for another, served later at the same address."""
        return hashlib.sha256(bytes(self.path)).hexdigest()[:16]

    @property
    def scratch(self) -> Path:
        return self.path / ".scratch"

    @property
    def training_refusal(self) -> Path:
        """Why the last training could not be done. MONAI Label may lose the last lines that a task prints."""
        return self.scratch / "refusal.txt"

    @property
    def _app_file(self) -> Path:
        return self.path / "app.json"

    @property
    def app(self) -> dict[str, Any]:
        """What `sonocad label` was given. The starting `model` may be None."""
        if not self.is_set_up:
            raise Refusal(f"{self.path} is not set up. Make it with `sonocad label --studies DATA --set-up-only`.")
        return _APP_DEFAULTS | read_json(self._app_file)

    @property
    def is_set_up(self) -> bool:
        return self._app_file.is_file()

    def read_corrections(self) -> dict[str, dict[str, Any]]:
        return read_json(self.corrections) if self.corrections.is_file() else {}

    def unfinished_file(self, key: str) -> Path:
        """Each study has its own file, so that saving a brush stroke takes no longer among thousands."""
        return self.path / "unfinished" / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"

    def read_unfinished(self) -> dict[str, dict[str, Any]]:
        return {entry["study"]: entry for entry in map(read_json, self.path.glob("unfinished/*.json"))}

    def has_masks(self) -> bool:
        entries = *self.read_corrections().values(), *self.read_unfinished().values()
        return any(entry.get("mask") or entry.get("mask_origin") for entry in entries)

    def write_table(self, rows: Sequence[Sequence[object]]) -> None:
        """Replace labels.csv. Windows forbids that while Excel has it open, so it is then tried until it succeeds."""
        write_csv(self._waiting_table, rows)
        if not self._replace_table():
            logger.warning("%s is open in another program. Labels are saved, and it gets them once closed.", self.table)
            self._retry = threading.Thread(target=self._keep_trying, daemon=True)
            self._retry.start()

    def _keep_trying(self) -> None:
        # Only the newest thread goes on.
        while self._retry is threading.current_thread() and not self._replace_table():
            time.sleep(RETRY_SECONDS)

    def _replace_table(self) -> bool:
        try:
            self._waiting_table.replace(self.table)
        except PermissionError:
            return False
        except FileNotFoundError:  # Another thread has done it.
            pass
        return True

    def newest_table(self) -> bytes:
        """Read the table with every saved label, even if labels.csv could not be replaced yet."""
        try:
            return self._waiting_table.read_bytes()
        except FileNotFoundError:
            return self.table.read_bytes()

    def changed_scans(self, studies: Mapping[str, Case], *, volumes: bool) -> list[str]:
        """Give a problem if other scans have taken the names of corrected ones, as each day's `1.png` does."""
        changed = [
            key
            for key, entry in (self.read_unfinished() | self.read_corrections()).items()
            if key in studies and scan_digest(studies[key], volumes=volumes) not in (entry["scan"], None)
        ]
        if not changed:
            return []
        return [
            f"{self.path} holds labels for other scans of the same names: {len(changed)}, such as {changed[0]}. Name "
            "another folder with -o, or put the labelled scans back and give the new ones a subfolder."
        ]

    def problems(self, *, model: Path | None, studies: Path) -> list[str]:
        for other in filter(None, (studies, model)):
            if self.path.is_relative_to(other.resolve()):
                return [f"The labels would go inside {other}, which is left as it is. Name another folder with -o."]
        if not self.is_set_up:
            taken = self.path.exists() and (self.path.is_file() or any(self.path.glob("[!.]*")))
            return [f"{self.path} holds other files. Name a new folder for the labels with -o."] if taken else []
        # Its table would lose the other folder's rows. A moved folder is fine.
        earlier = Path(self.app["studies"])
        if earlier.exists() and not earlier.samefile(studies):
            return [f"{self.path} holds the labels of {earlier}. Name another folder with -o."]
        return []

    def set_up(self, app: Mapping[str, Any]) -> None:
        lock = self.claim()
        write_json(self._app_file, app)
        (self.path / "main.py").write_text(_MAIN, encoding="utf-8")
        lock.release()

    def claim(self) -> BaseFileLock:
        """Hold the folder against a second server, until the lock is released or dropped."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock", blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise Refusal(f"Another server is using {self.path}. Stop it, or name another folder with -o.") from None
        return lock

    def rounds(self) -> tuple[Path | None, Path]:
        """Give the run of the last finished retraining, and the folder for the next."""
        numbers = (record.parent.name.removeprefix("round-") for record in self.path.glob(f"round-*/{RECORD}"))
        last = max((int(number) for number in numbers if number.isdecimal()), default=0)
        return self.path / f"round-{last}" if last else None, self.path / f"round-{last + 1}"
