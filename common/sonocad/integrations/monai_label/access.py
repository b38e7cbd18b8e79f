"""Who may reach the server."""

import ipaddress
import os
from dataclasses import dataclass, field

from sonocad.errors import Refusal

PASSWORD_VARIABLE = "SONOCAD_LABEL_PASSWORD"
SHORTEST_PASSWORD = 12
LOOPBACK = ("127.0.0.1", "localhost", "::1")


@dataclass(frozen=True, kw_only=True)
class Access:
    """This machine alone, unless `share` names the host or address by which others reach it."""

    share: str | None = None
    encrypted: bool = False
    password: str = field(default_factory=lambda: os.environ.get(PASSWORD_VARIABLE, ""), repr=False)

    def __post_init__(self) -> None:
        problems = []
        if (self.share or self.password) and len(self.password) < SHORTEST_PASSWORD:
            problems.append(
                f"{'--share needs a password' if self.share else 'The password is too short'}. Put one of "
                f"{SHORTEST_PASSWORD} characters or more in the environment variable {PASSWORD_VARIABLE}."
            )
        if self.share and not self.encrypted:
            problems.append("--share would send scans and the password in the clear. Give --certificate and --key.")
        if self.share and _is_wildcard(self.share):
            problems.append(f"--share {self.share} names no machine. Give the name or address that clients will use.")
        if problems:
            raise Refusal(problems)

    @property
    def host(self) -> str:
        return self.share or LOOPBACK[0]

    @property
    def names(self) -> tuple[str, ...]:
        """What a request's Host header may say."""
        return (self.share.casefold(),) if self.share else LOOPBACK

    def url(self, port: int) -> str:
        address = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.encrypted else 'http'}://{address}:{port}"


def _is_wildcard(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_unspecified
    except ValueError:
        return False
