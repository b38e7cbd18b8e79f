"""The edge of the process, where errors become a few lines and an exit status."""

import errno
import sys
from collections.abc import Callable

from sonocad.errors import Refusal, SonocadError, root_cause

DONE, SOME_FAILED, REFUSED, INTERRUPTED = 0, 1, 2, 130
MOST_PROBLEMS = 200


def exit_status(job: Callable[[], int]) -> int:
    """Run a job that gives the number of inputs that failed."""
    try:
        return SOME_FAILED if job() else DONE
    except KeyboardInterrupt:
        sys.stderr.write("Interrupted. Give the same command again; training resumes where it stopped.\n")
        return INTERRUPTED
    except Exception as error:
        cause = root_cause(error)
        if isinstance(cause, OSError) and cause.errno in (
            errno.ENOSPC,
            errno.EACCES,
            errno.EROFS,
            errno.ENOTDIR,
        ):
            cause = Refusal(f"{cause}. Mend that, or choose another folder, and give the command again.")
        if type(cause).__name__ == "OutOfMemoryError":  # by name, to spare `--help` the import of torch
            cause = Refusal("The GPU has run out of memory. Set a smaller batch_size, or device=cpu.")
        if not isinstance(cause, SonocadError):
            raise
        sys.stderr.write(_message(cause))
        return REFUSED


def _message(error: SonocadError) -> str:
    problems = error.problems if isinstance(error, Refusal) else [str(error)]
    if len(problems) == 1:
        return f"sonocad: {problems[0]}\n"
    lines = [f"sonocad: {len(problems)} problems:", *(f"- {problem}" for problem in problems[:MOST_PROBLEMS])]
    if len(problems) > MOST_PROBLEMS:
        lines.append(f"- and {len(problems) - MOST_PROBLEMS} more")
    return "\n".join(lines) + "\n"
