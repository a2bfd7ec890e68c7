"""The routes. docs/serve.md describes them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from importlib.resources import files
from typing import Any, Literal

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.security import HTTPBearer
from PIL import Image
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, Field

from whyood.errors import ImageError, UsageError, WhyoodError
from whyood.images import Sample, Source
from whyood.monitor import Monitor
from whyood.report import explanations
from whyood.report.html import render
from whyood.results.table import COLUMNS, pick_detector_scores
from whyood.serve import uploads
from whyood.serve.batcher import Batcher, ScoreRow
from whyood.serve.gate import Gate, check_token
from whyood.serve.limits import Limits, Load
from whyood.serve.metrics import Metrics


class Box(BaseModel):
    """An unusual region, in pixels of the upright image."""

    x: int
    y: int
    width: int
    height: int
    area: int = Field(description="How many pixels the region has.")
    strength: float = Field(description="Above 1, the region alone raises the alarm.")


class Verdict(BaseModel):
    """The verdict on one image. One that can't be read has an `error` instead."""

    path: str = Field(description="The file name that was sent, or the image's position.")
    score: float | None = Field(description="Higher is more unusual.")
    p_value: float | None
    is_ood: bool | None
    predicted_class: str | None
    reason: str | None
    error: str | None
    scores: dict[str, float | None] = Field(description="Each detector's own score.")
    regions: list[Box] = Field(description="Of a flagged image, the strongest first.")


class Verdicts(BaseModel):
    """The answer to a request to score."""

    results: list[Verdict] = Field(description="One for each image, in the order sent.")


class Refusal(BaseModel):
    """Why a request was refused."""

    detail: str


_REFUSALS: dict[int | str, dict[str, Any]] = {
    status: {"model": Refusal, "description": meaning}
    for status, meaning in {
        400: "No image, or a damaged form",
        401: "The token is missing or wrong",
        408: "The upload is too slow",
        413: "Too many bytes or images",
        422: "No image can be read",
        503: "The queue is full",
    }.items()
}


def create_app(monitor: Monitor, *, token: str | None = None, limits: Limits | None = None) -> FastAPI:
    """Make the HTTP service for a monitor.

    Args:
        monitor: A fitted monitor.
        token: What clients must send as a bearer token. Without one, only loopback is answered.
        limits: How much it takes on. By default, `Limits()`.

    Returns:
        An ASGI application, to run in one process.

    Raises:
        NotFittedError: The monitor has not been fitted.
        UsageError: The token is shorter than 16 characters, or holds a space.

    Example:
        >>> app = create_app(Monitor.load("rooms.whyood", cache=False))
    """
    check_token(token)
    if monitor.options.cache:
        raise UsageError("uploads must not reach the cache on disk: make or load the monitor with cache=False")
    # A model that can't run fails now. A stream may be long, so one that gains by being converted is converted now.
    monitor.score(iter([Image.new("RGB", (64, 64), "grey")]), explain=0)
    load = Load(limits or Limits())
    metrics = Metrics(monitor.false_alarm, load)
    batcher = Batcher(monitor, metrics.batches.observe)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        batcher.start()
        yield
        batcher.close()

    # FastAPI's own documentation pages load scripts from the internet.
    app = FastAPI(title="whyood", version=version("whyood"), lifespan=lifespan, docs_url=None, redoc_url=None)
    app.add_middleware(Gate, token=token, metrics=metrics)
    app.add_exception_handler(WhyoodError, _respond_with_error)
    guarded: dict[str, Any] = {"dependencies": [Depends(HTTPBearer(auto_error=False))] if token else []}
    uploading: dict[str, Any] = guarded | {"openapi_extra": uploads.SCHEMA, "responses": _REFUSALS}

    @app.post("/score", response_model=Verdicts, **uploading)
    async def score(request: Request) -> Response:
        """Judge one image, sent as the body, or several, sent as the files of a form."""
        with load.admit() as claim:
            rows = await batcher.score(await uploads.read_uploads(request, load.limits, claim))
        for row in rows:
            metrics.count_verdict(row["is_ood"])
        answer = {"results": [_nest_scores(row) for row in rows]}
        if all(row["error"] for row in rows):
            return JSONResponse({"detail": rows[0]["error"]} | answer, 422)
        return JSONResponse(answer)

    @app.post("/explain", **uploading)
    async def explain(request: Request, format: Literal["json", "html"] = "json") -> Response:
        """One image's verdict with its evidence, as data or as a page."""
        with load.admit() as claim:
            samples = await uploads.read_uploads(request, load.limits, claim)
            if len(samples) > 1:
                raise HTTPException(400, f"explain takes one image, not {len(samples)}")
            return await batcher.call(lambda: _respond_with_explanation(monitor, samples[0], format))

    @app.get("/monitor", **guarded)
    async def facts() -> dict[str, str]:
        """What the monitor was fitted on and with."""
        return monitor.facts_

    @app.get("/metrics", response_class=Response, **guarded)
    async def prometheus() -> Response:
        """Counts, times and the running alarm rate, in Prometheus's text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Whether images can be scored. It never waits in the queue."""
        if not batcher.alive:
            raise HTTPException(503, "the monitor is not running")
        return {"status": "ok"}

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return HTMLResponse(render("service.html", needs_token=token is not None))

    @app.get("/page.js", include_in_schema=False)
    async def script() -> Response:
        return Response(files("whyood.serve").joinpath("page.js").read_bytes(), media_type="text/javascript")

    return app


def _nest_scores(row: ScoreRow) -> dict[str, Any]:
    boxes = [{name: getattr(box, name) for name in Box.model_fields} for box in row["regions"]]
    return {name: row[name] for name in COLUMNS} | {"scores": pick_detector_scores(row), "regions": boxes}


def _respond_with_explanation(monitor: Monitor, sample: Sample, kind: str) -> Response:
    explanation = monitor.explain(Source.of(sample.path, [sample]))
    if kind == "html":
        return HTMLResponse(explanations.render_explanation(explanation))
    return JSONResponse(explanation.to_dict())


async def _respond_with_error(_: Request, error: Exception) -> Response:
    return JSONResponse({"detail": str(error)}, 422 if isinstance(error, ImageError) else 500)
