"""HTTP: the page at `/?token=TOKEN`, and its files and questions under `/TOKEN/`."""

import time
from collections.abc import Awaitable, Callable, Collection, Iterator
from http import HTTPStatus
from pathlib import Path

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from gridmill.model import limits
from gridmill.model.errors import Fault, GridmillError, RefusedError, UnreachableError
from gridmill.model.text import printable
from gridmill.web.answers import BY_METHOD, Question, Sources
from gridmill.web.guard import Guard

_PAGE = Path(__file__).with_name("page")
_STYLES = ("theme", "layout", "controls", "content", "charts", "nodes", "timeline")
"""In the order of their cascade. They are sent as one, since nothing is drawn before the last."""
_BODY_BYTES = 2 * limits.MIB
_STATUS_OF_FAULT = {
    Fault.UNAUTHORIZED: HTTPStatus.FORBIDDEN,
    Fault.UNKNOWN_JOB: HTTPStatus.NOT_FOUND,
    Fault.UNKNOWN_NODE: HTTPStatus.NOT_FOUND,
}


def application(sources: Sources, token: str, host_names: Collection[str]) -> ASGIApp:
    questions = [
        Route(f"/{token}/api/{kind.__name__.lower()}", _endpoint(kind, sources), methods=[method])
        for method, kinds in BY_METHOD.items()
        for kind in kinds
    ]
    return Guard(Starlette(routes=[*_files(token), *questions]), token, host_names)


def _files(token: str) -> Iterator[Route]:
    """They are read once, so an upgrade cannot put a new page before this old server."""
    index = (_PAGE / "index.html").read_text("utf-8")
    yield Route("/", HTMLResponse(index.replace("{token}", token)))
    styles = b"".join((_PAGE / "styles" / f"{name}.css").read_bytes() for name in _STYLES)
    yield Route(f"/{token}/styles.css", Response(styles, media_type="text/css"))
    for pattern, kind in {"*.js": "text/javascript", "*.svg": "image/svg+xml"}.items():
        for path in _PAGE.rglob(pattern):
            file = Response(path.read_bytes(), media_type=kind)
            yield Route(f"/{token}/{path.relative_to(_PAGE)}", file)


def _endpoint(kind: type[Question], sources: Sources) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        try:
            if request.method == "POST":
                question = msgspec.json.decode(await _body(request), type=kind)
            else:
                question = msgspec.convert(dict(request.query_params), kind, strict=False)
            return await run_in_threadpool(_timed_answer, question, sources)
        except (GridmillError, msgspec.DecodeError, UnicodeError, ClientDisconnect) as error:
            return _json({"error": printable(str(error))}, _status_of(error))

    return endpoint


async def _body(request: Request) -> bytearray:
    body = bytearray()
    async for piece in request.stream():
        body += piece
        limits.enforce(len(body), _BODY_BYTES, "bytes in one request")
    return body


def _timed_answer(question: Question, sources: Sources) -> Response:
    """The page paces itself by what its questions cost, which excludes the network's delay."""
    start = time.perf_counter()
    answer = question.answer(sources)
    milliseconds = 1000 * (time.perf_counter() - start)
    response = _json(answer, HTTPStatus.OK)
    response.headers["Server-Timing"] = f"gridmill;dur={milliseconds:.1f}"
    return response


def _json(value: object, status: HTTPStatus) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")


def _status_of(error: Exception) -> HTTPStatus:
    if isinstance(error, RefusedError):
        return _STATUS_OF_FAULT.get(error.fault, HTTPStatus.BAD_REQUEST)
    is_away = isinstance(error, UnreachableError)
    return HTTPStatus.SERVICE_UNAVAILABLE if is_away else HTTPStatus.BAD_REQUEST
