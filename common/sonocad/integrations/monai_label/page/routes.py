"""The page's files, and the few endpoints that it needs beside MONAI Label's own."""

import threading
from pathlib import Path
from typing import Literal

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import FileResponse, JSONResponse, Response
from monailabel.utils.async_tasks.task import AsyncTask

from sonocad.errors import SonocadError
from sonocad.integrations.monai_label.datastore import Datastore
from sonocad.integrations.monai_label.page.review import Review

STATIC = Path(__file__).with_name("static")
# Not left to `mimetypes`, since some Windows machines call JavaScript plain text, which browsers do not run.
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
FILES = {f"/page/{file.name}": file for file in STATIC.iterdir() if file.suffix in _TYPES} | {
    "/": STATIC / "index.html"
}


def page_app(store: Datastore, review: Review) -> FastAPI:
    """Reading runs in threads, so that it holds up no box and no save. Writing takes turns with MONAI Label's."""
    app = FastAPI(openapi_url=None)
    preparing = threading.Thread(target=review.prepare_outline)

    @app.exception_handler(SonocadError)
    def refuse(request: Request, error: SonocadError) -> Response:
        return JSONResponse({"detail": str(error)}, 422)

    @app.get("/page/studies")
    def studies(rank: bool = False) -> Response:
        return JSONResponse(review.listing(rank=rank))

    @app.get("/page/study")
    def study(id: str) -> Response:
        return JSONResponse(review.study(store.study(id).name))

    @app.get("/page/picture")
    def picture(id: str, slice: int | None = None) -> Response:
        return Response(review.picture(store.study(id).name, slice), media_type="image/png")

    @app.get("/page/thumbnail")
    def thumbnail(id: str) -> Response:
        return Response(review.thumbnail(store.study(id).name), media_type="image/jpeg")

    @app.get("/page/training")
    async def training() -> Response:
        """Unlike `GET /train/`, this is no error before the first training. The page asks once it has loaded."""
        if preparing.ident is None:
            preparing.start()
        task = AsyncTask.status("train")[0] or {}
        refusal = store.corrections.folder.training_refusal
        refused = task.get("status") == "ERROR" and refusal.is_file()
        lines = refusal.read_text(encoding="utf-8").splitlines() if refused else list(task.get("details", ()))
        return JSONResponse({"status": task.get("status"), "details": lines})

    @app.put("/page/{what}")
    async def choose(what: Literal["class", "structure", "drafter"], name: str) -> None:
        with store.answering():
            if what == "class":
                store.corrections.vocabulary.add(classes=[name])
            elif what == "structure":
                store.corrections.add_structure(name)
            elif name in review.models.drafts:
                review.models.drafter = name
            else:
                raise HTTPException(404, "There is no such model.")

    async def static(request: Request) -> Response:
        file = FILES[request.scope["path"]]
        return FileResponse(file, media_type=_TYPES[file.suffix])

    for path in FILES:
        app.add_route(path, static)
    return app
