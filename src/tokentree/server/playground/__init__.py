"""The playground's routes. `/` and everything under `/playground/` need no API key."""

from importlib import resources
from pathlib import PurePath

from fastapi import APIRouter, HTTPException
from starlette.responses import HTMLResponse, Response

# Only the page's own files may run or style it, and no script may turn a string into markup.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {"Content-Security-Policy": _POLICY, "X-Content-Type-Options": "nosniff", "Cache-Control": "no-cache"}
# `mimetypes` asks the registry on Windows, which often calls a script plain text. Browsers then refuse it.
_TYPES = {".css": "text/css", ".js": "text/javascript"}
_FOLDER = resources.files(__package__)
_FILES = {file.name: file for file in (_FOLDER / "static").iterdir() if PurePath(file.name).suffix in _TYPES}

router = APIRouter()


@router.get("/", summary="The playground", response_class=HTMLResponse)
def page() -> Response:
    return HTMLResponse((_FOLDER / "index.html").read_bytes(), headers=_HEADERS)


@router.get("/playground/{name}", include_in_schema=False)
def static_file(name: str) -> Response:
    if name not in _FILES:
        raise HTTPException(404)
    return Response(_FILES[name].read_bytes(), media_type=_TYPES[PurePath(name).suffix], headers=_HEADERS)
