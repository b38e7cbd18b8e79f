"""Ending a command: its errors and signals become a few lines and an exit status."""

import errno
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sonocad.errors import Refusal, SonocadError, root_cause

DONE, SOME_FAILED, REFUSED, INTERRUPTED, TERMINATED = 0, 1, 2, 130, 143
MOST_PROBLEMS = 200

_NO_ROOM = [os.strerror(getattr(errno, name, errno.ENOSPC)) for name in ("ENOSPC", "EDQUOT", "EFBIG")]
_TORCH_FAILED_TO_WRITE = ("PytorchStreamWriter failed writing", "unexpected pos ", "iostream error")


def exit_status(job: Callable[[], int]) -> int:
    """Run a job that gives the number of inputs that failed."""
    with _noting_signals() as received:
        try:
            return SOME_FAILED if job() else DONE
        except (KeyboardInterrupt, Exception) as error:
            # Libraries turn an interrupt into errors of their own, and so does a worker that got the same signal.
            if received or isinstance(error, KeyboardInterrupt):
                _say("Interrupted. Give the same command again; training resumes where it stopped.\n")
                return TERMINATED if signal.SIGTERM in received else INTERRUPTED
            known = _explained(error)
            if known is None:
                raise
            _say(_message(known))
            return REFUSED


@contextmanager
def plain_errors() -> Iterator[None]:
    """For a Python caller: raise the error that a command would print, without the wrappers of libraries."""
    try:
        yield
    except Exception as error:
        known = _explained(error)
        if known is None or known is error:
            raise
        raise known from None


@contextmanager
def _noting_signals() -> Iterator[list[int]]:
    """Make a scheduler's SIGTERM end a job as Ctrl-C does."""
    received: list[int] = []
    process = os.getpid()

    def stop(number: int, frame: Any) -> None:
        if os.getpid() != process and number == signal.SIGTERM:  # in a forked worker
            os._exit(TERMINATED)
        received.append(number)
        if sys.platform != "win32":
            # PyTorch would raise an error for each data-loading worker that ends now.
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        raise KeyboardInterrupt

    usual: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
    in_charge = threading.current_thread() is threading.main_thread()
    taken = [number for number, handler in usual.items() if in_charge and signal.getsignal(number) == handler]
    for number in taken:
        signal.signal(number, stop)
    try:
        yield received
    finally:
        for number in taken:
            signal.signal(number, usual[number])


def _explained(error: BaseException) -> SonocadError | None:
    cause = root_cause(error)
    reason = _lack_of_room(error)
    if reason:
        return Refusal(
            f"There is no room to write ({reason}). Free some space on the disk of the output, of the temporary "
            "folder or of the cache, and give the same command again; training resumes where it stopped."
        )
    if isinstance(cause, OSError) and cause.errno in (errno.EACCES, errno.EROFS, errno.ENOTDIR):
        return Refusal(f"{cause}. Mend that, or choose another folder, and give the command again.")
    if type(cause).__name__ == "OutOfMemoryError":  # by name, to spare `--help` the import of torch
        return Refusal("The GPU has run out of memory. Set a smaller batch_size, or device=cpu.")
    return cause if isinstance(cause, SonocadError) else None


def _lack_of_room(error: BaseException | None) -> str | None:
    """Recognise a full disk by the wording, since no error number survives C++ or the way back from a worker."""
    while error is not None:
        text = "" if isinstance(error, SonocadError) else str(error)
        reason = next((reason for reason in _NO_ROOM if reason in text), None)
        if reason:
            name = getattr(error, "filename", None)
            return f"{reason}: {name}" if name else reason
        if any(sign in text for sign in _TORCH_FAILED_TO_WRITE):
            return "PyTorch could not save a file"
        # Raised again `from None`, an error is the cause of its own context, so that link would lead in a circle.
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return None


def _say(text: str) -> None:
    with suppress(OSError):  # A log on a full disk must not change the exit status.
        sys.stderr.write(text)


def _message(error: SonocadError) -> str:
    problems = error.problems if isinstance(error, Refusal) else [str(error)]
    if len(problems) == 1:
        return f"sonocad: {problems[0]}\n"
    lines = [f"sonocad: {len(problems)} problems:", *(f"- {problem}" for problem in problems[:MOST_PROBLEMS])]
    if len(problems) > MOST_PROBLEMS:
        lines.append(f"- and {len(problems) - MOST_PROBLEMS} more")
    return "\n".join(lines) + "\n"
