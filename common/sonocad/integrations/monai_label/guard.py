"""The checks that every request passes before it reaches MONAI Label's endpoints."""

import asyncio
import inspect
import logging
import re
import secrets
from urllib.parse import parse_qs

import uvicorn
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sonocad.errors import Refusal
from sonocad.integrations.monai_label.access import LOOPBACK, Access

logger = logging.getLogger(__name__)

MOST_BYTES = 1 << 30
_MOST_LOGIN_BYTES = 4096

# The others replace or delete models and studies, unpack archives, open any path that a client names, forward
# requests, or serve pages that load scripts from elsewhere.
_OPEN = re.compile(
    r"GET /(info|datastore|train)/?"
    r"|(GET|HEAD) /datastore/(image|label)(/info)?"
    r"|(PUT|DELETE) /datastore/label"
    r"|PUT /datastore/label/info"
    r"|POST /(infer|activelearning|train)/[\w-]+"
    r"|(POST|DELETE) /train/?"
    r"|(GET|PUT) /page/\w+"
)
_PAGE_FILES = re.compile(r"GET /(page/\w+\.(js|css|svg))?")
"""They hold no data, and the page needs them to ask for the password."""
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",  # or the browser would keep scans on its disk
}


def guard_server(share: str | None) -> tuple["Guard", str]:
    """Put the guard in front of the server that is starting, and give it with the server's URL.

    An app is made before uvicorn opens its socket, but is told nothing of it. So the server is looked up on the stack.
    """
    owners = (frame.frame.f_locals.get("self") for frame in inspect.stack(0))
    config = next((owner.config for owner in owners if isinstance(owner, uvicorn.Server)), None)
    if config is None or config.workers > 1 or config.should_reload or config.fd is not None:
        raise Refusal("The app can guard only one uvicorn process. Use `monailabel start_server` without --workers.")
    access = Access(share=share, encrypted=config.is_ssl)
    if config.host not in (*LOOPBACK, access.host):
        logger.warning(
            "Listening on %s, not on %s. Other machines are served only with --share.", access.host, config.host
        )
    guard = Guard(config.loaded_app, access)
    config.host, config.loaded_app = access.host, guard
    return guard, access.url(config.port)


class Guard:
    """Checks host name, origin and password, and lets through only what the labelling loop needs."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self.app = app
        self.access = access
        self.page = app
        """Answers for the page, once the app has made it."""
        self._token = secrets.token_urlsafe()
        self._one_login = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await send({"type": "websocket.close"})
            return
        answer, send = await self._answer(Request(scope, receive)), _with_headers(send)
        if answer:
            await answer(scope, receive, send)
        elif scope["path"] == "/" or scope["path"].startswith("/page/"):
            await self.page(scope, receive, send)
        elif scope["method"] == "POST" and scope["path"].startswith("/train"):
            # MONAI Label would put a client's `bundle_path` on the training process's PYTHONPATH.
            await self.app({**scope, "query_string": b""}, _without_body(receive), send)
        else:
            await self.app(scope, receive, send)

    async def _answer(self, request: Request) -> Response | None:
        """Give the guard's own answer, or None for a request that may pass."""
        headers, route = request.headers, f"{request.method} {request.scope['path']}"
        host = headers.get("host", "").casefold()
        if re.sub(r":\d+$", "", host).strip("[]") not in self.access.names:
            return _refuse(403, f"This server answers only as {' or '.join(self.access.names)}.")
        own = f"{request.scope['scheme']}://{host}"
        # A browser sends no Origin for an image or a link, but says in Sec-Fetch-Site that another site asked.
        if headers.get("origin", own).casefold() != own or headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            return _refuse(403, "This server answers no web page from another origin.")
        if "transfer-encoding" in headers:
            return _refuse(411, "Send the request with a Content-Length.")
        size = int(headers.get("content-length", 0))
        if _PAGE_FILES.fullmatch(route):
            return None
        if route == "GET /auth/":
            return JSONResponse({"enabled": bool(self.access.password)})
        if self.access.password:
            if route == "POST /auth/token" and size <= _MOST_LOGIN_BYTES:
                return await self._log_in(request)
            if not _same(headers.get("authorization", ""), f"Bearer {self._token}"):
                return _refuse(401, "Log in with the server's password.")
            if route == "GET /auth/token/valid":
                return JSONResponse({})
        if size > MOST_BYTES:
            return _refuse(413, f"The upload is past the limit of {MOST_BYTES >> 20} MB. Put it among the studies.")
        return None if _OPEN.fullmatch(route) else _refuse(404, "sonocad's app keeps this endpoint closed.")

    async def _log_in(self, request: Request) -> Response:
        password = parse_qs((await request.body()).decode(errors="replace")).get("password", [""])[0]
        async with self._one_login:
            if _same(password, self.access.password):
                return JSONResponse({"access_token": self._token, "token_type": "Bearer"})
            await asyncio.sleep(1)  # one guess a second, from all clients together
        return _refuse(401, "That is not the server's password.")


def _with_headers(send: Send) -> Send:
    async def add(message: Message) -> None:
        if message["type"] == "http.response.start":
            MutableHeaders(scope=message).update(_HEADERS)
        await send(message)

    return add


def _without_body(receive: Receive) -> Receive:
    async def emptied() -> Message:
        return {**await receive(), "body": b""}

    return emptied


def _same(given: str, wanted: str) -> bool:
    return secrets.compare_digest(given.encode(), wanted.encode())


def _refuse(status: int, reason: str) -> Response:
    return JSONResponse({"detail": reason}, status)
