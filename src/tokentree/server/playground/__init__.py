"""The playground's routes. `/` and everything under `/playground/` need no API key."""

from importlib import resources

from fastapi import APIRouter
from starlette.responses import HTMLResponse, Response

_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; "
    "connect-src 'self'; frame-ancestors 'none'"
)

router = APIRouter()


@router.get("/", summary="The playground", response_class=HTMLResponse)
def page() -> Response:
    html = resources.files(__package__).joinpath("index.html").read_text(encoding="utf-8")
    return HTMLResponse(html, headers={"Content-Security-Policy": _POLICY})
