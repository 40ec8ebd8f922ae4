"""The app's addresses. A request names a row by its number, and never a file by its path."""

import tempfile
import threading
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

import anyio
from pydantic import BaseModel, Field, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from tercet.app import views
from tercet.app.bench import Bench, Search
from tercet.app.guard import Guard
from tercet.catalog.folders import is_media
from tercet.errors import TercetError
from tercet.runtime.pool import cores

LARGEST_UPLOAD, _LARGEST_QUESTION = 200_000_000, 100_000  # bytes
_OWN, _SHARED = resources.files("tercet.app") / "static", resources.files("tercet.reporting") / "templates"
_STATIC = {"page.css": _SHARED, "parts.js": _SHARED, "app.css": _OWN, "app.js": _OWN}


class Asked(BaseModel):
    """Each address reads the fields that it needs."""

    search: Search
    count: int = Field(24, ge=1, le=1000)
    row: int = 0
    present: bool | None = None
    part: str = ""  # of a file's name
    what: Literal["marks", "events"] = "marks"
    format: Literal["csv", "raven", "audacity"] = "csv"


def _download(name: str, content: bytes) -> Response:
    headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, errors='replace')}"}
    return Response(content, headers=headers, media_type="application/octet-stream")


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, ValidationError):
        where = error.errors()[0]["loc"]
        if "label" in where:
            return PlainTextResponse("A label has up to 200 characters, and neither ; nor |.", 400)
        return PlainTextResponse(f"{'.'.join(map(str, where)) or 'The request'}: {error.errors()[0]['msg']}.", 400)
    return PlainTextResponse(str(error).encode(errors="replace"), 400)


def build_app(bench: Bench, token: str) -> Starlette:
    turn, decoders = threading.Lock(), anyio.CapacityLimiter(cores())

    def in_turn(work: Callable[..., Any], *arguments: Any) -> Any:
        with turn:
            return work(*arguments)

    def question(name: str, answer: Callable[[Asked], Any]) -> Route:
        async def endpoint(request: Request) -> Response:
            found = await run_in_threadpool(in_turn, answer, Asked.model_validate_json(await request.body()))
            return found if isinstance(found, Response) else JSONResponse(found)

        return Route(f"/{name}", endpoint, methods=["POST"], max_body_size=_LARGEST_QUESTION)

    def page(request: Request) -> Response:
        return HTMLResponse((_OWN / "app.html").read_text("utf-8").replace("{token}", token))

    def static(request: Request) -> Response:
        if (name := request.path_params["name"]) not in _STATIC:
            return PlainTextResponse("There is no such file.", 404)
        kind = "text/css" if name.endswith(".css") else "text/javascript"
        return Response((_STATIC[name] / name).read_bytes(), media_type=kind)

    def opened(request: Request) -> Response:
        return JSONResponse(in_turn(bench.open) | {"largest_upload": LARGEST_UPLOAD})

    def flat_map(request: Request) -> Response:
        return JSONResponse(views.map_of(bench.rows(bench.index.pick(request.path_params["modality"]))))

    async def media(request: Request) -> Response:
        modality, row, kind = request.path_params.values()

        def cut() -> tuple[bytes, str]:
            return views.media(bench.index, bench.rows(bench.index.pick(modality), row), row, kind)

        content, form = await anyio.to_thread.run_sync(cut, limiter=decoders)
        return Response(content, media_type=form, headers={"Cache-Control": "private, max-age=600"})

    async def dropped(request: Request) -> Response:
        name, modality = request.query_params.get("name", ""), bench.index.pick(request.path_params["modality"])
        if not is_media(name):
            raise TercetError(f"{name} is not a video, a sound or a picture.")
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"dropped{name[name.rfind('.') :]}")
            async with await anyio.open_file(path, "wb") as file:
                async for block in request.stream():
                    await file.write(block)
            try:
                return JSONResponse(await run_in_threadpool(in_turn, bench.add_dropped, path, modality))
            except TercetError as error:
                raise TercetError(str(error).replace(str(path), name)) from error

    routes = [
        Route("/", page),
        Route("/static/{name}", static),
        Route("/open", opened),
        Route("/map/{modality}", flat_map),
        Route("/media/{modality}/{row:int}/{kind}", media),
        Route("/dropped/{modality}", dropped, methods=["POST"], max_body_size=LARGEST_UPLOAD),
        question("results", lambda asked: bench.results(asked.search, asked.count)),
        question("timeline", lambda asked: bench.timeline(asked.search, asked.row)),
        question("files", lambda asked: views.files(bench.rows(asked.search.modality), asked.part)),
        question("mark", lambda a: bench.mark(a.search.modality, a.row, a.search.label, a.present)),
        question("undo", lambda asked: bench.undo()),
        question("export", lambda a: _download(*bench.export(a.search.modality, a.what, a.format))),
    ]
    handlers = dict.fromkeys((TercetError, ValidationError, OSError), _explain)
    return Starlette(routes=routes, middleware=[Middleware(Guard, token=token)], exception_handlers=handlers)
