"""`sonocad label`: check everything, set up the folder and the environment, and become MONAI Label's server."""

import logging
import os
import shlex
import socket
import ssl
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sonocad.bundle import locate_bundle
from sonocad.bundle.locate import READY
from sonocad.errors import Refusal
from sonocad.integrations.monai_label.access import Access
from sonocad.integrations.monai_label.environment import default_folder, environment_python
from sonocad.integrations.monai_label.folder import LabelFolder
from sonocad.integrations.monai_label.retrain import training_config
from sonocad.integrations.monai_label.served import ServedModel
from sonocad.integrations.monai_label.studies import list_studies

logger = logging.getLogger(__name__)


def set_up(
    name: str, studies: Path, output: Path | None, *, overlays: Sequence[str], settings: Mapping[str, Any]
) -> LabelFolder:
    """Check that the model and the studies open, and write the app's folder."""
    model, studies = locate_bundle(name), studies.resolve()
    if not model.is_relative_to(READY):
        logger.info("A bundle's config can run any code. Serve only models that you made or trust.")
    folder = LabelFolder((output or studies.parent / f"{studies.name}-labels").resolve())
    overlays = [str(Path(overlay).absolute()) if Path(overlay).is_file() else overlay for overlay in overlays]
    try:
        served = ServedModel(model)
    except Refusal as refusal:
        if "pretrained weights" not in str(refusal):
            raise
        logger.info("Downloading the model's pretrained backbone, once.")
        served = ServedModel(model, download=True)
    listed = list_studies(studies, served.config)
    faults = [f"{case.where}: {case.fault}" for case in listed.values() if case.fault]
    training_config(model, overlays, settings)  # Bad settings are refused now, and not at the first retraining.
    problems = [
        *folder.problems(model=model, studies=studies),
        *folder.changed_scans(listed, volumes=served.takes_volumes),
    ]
    if problems:
        raise Refusal(problems)
    if faults:
        logger.warning("%d studies cannot be used. The first: %s", len(faults), faults[0])
    folder.set_up(model=model, studies=studies, overlays=overlays, settings=settings)
    return folder


def network_options(access: Access, port: int, certificate: Path | None, key: Path | None) -> list[str]:
    """Check and give the options for `monailabel start_server`, which would show a fault only as a traceback."""
    options = ["--host", access.host, "--port", str(port), *(["--conf", "share", access.share] if access.share else [])]
    if certificate or key:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate or "", key or "", password="")
        except OSError as error:
            raise Refusal(
                f"--certificate and --key must be a pair of PEM files, without a passphrase ({error})."
            ) from None
        options += ["--ssl_certfile", os.path.realpath(certificate or ""), "--ssl_keyfile", os.path.realpath(key or "")]
    return options


def check_port(access: Access, port: int) -> None:
    try:
        family = socket.AF_INET6 if ":" in access.host else socket.AF_INET
        socket.create_server((access.host, port), family=family).close()
    except OSError as error:
        remedy = "Check that --share names this machine, or choose" if access.share else "Choose"
        raise Refusal(f"{access.url(port)} cannot be opened ({error.strerror}). {remedy} another --port.") from None


def server_command(folder: LabelFolder, options: Sequence[str], *, environments: Path | None) -> list[str]:
    python = environment_python(environments or default_folder())
    server = [str(python), "-P", "-m", "monailabel.main", "start_server", "--verbose", "WARNING"]
    return [*server, "--log_level", "warning", "--app", str(folder.path), "--studies", folder.app["studies"], *options]


def show(command: Sequence[str]) -> None:
    logger.info("Start the server with:\n%s", (subprocess.list2cmdline if os.name == "nt" else shlex.join)(command))


def serve(command: list[str], folder: LabelFolder) -> int:
    """Run the server in the app's folder, since MONAI Label reads settings and code from its working directory."""
    os.chdir(folder.path)
    sys.stdout.flush()
    if os.name != "nt":
        os.execv(command[0], command)
    return subprocess.call(command)
