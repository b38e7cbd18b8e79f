"""The `sonocad` command. It turns options into config overrides; the bundle's config does the rest.

Slow imports wait inside the commands, so that `--help`, a first line and a refusal come at once.
"""

import gc
from typing import Annotated

import typer

from sonocad import __version__
from sonocad.cli import cohort, examples, label, listing, predict, results, sharing, training

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for module in training, cohort, predict, results, label, sharing, listing:
    for command in module.COMMANDS:
        name = command.__name__.rstrip("_")
        summary = (command.__doc__ or "").partition("\n")[0]  # Click would cut it off at the end of the line.
        app.command(name, short_help=summary, epilog=examples.epilog(name))(command)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"sonocad {__version__}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Diagnostic models from ultrasound and MR scans. Research software, not a medical device.

    `sonocad COMMAND --help` gives a command's options and an example.

    Exit status 0: done. 1: finished, but some inputs failed. 2: refused.
    """


def main() -> None:
    # Once glibc has freed a block this large, it reuses the memory of smaller arrays instead of handing it back to
    # the system after each scan (mallopt(3), M_MMAP_THRESHOLD). That saves an eighth of an audit's time.
    bytes(24 * 2**20)
    try:
        app(prog_name="sonocad")
    finally:
        gc.freeze()  # Python would spend a second collecting what the system frees anyway.
