"""A request's images, read into memory. Starlette's own form reader would put large ones on disk."""

import asyncio
import re
from collections.abc import Callable
from email.message import Message

from fastapi import HTTPException, Request
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.requests import ClientDisconnect

from whyood.errors import first_line
from whyood.images import Sample
from whyood.serve.limits import Limits, make_too_large_error

_MOST_NAME = 300
_MOST_HEADER = 4000
_MOST_PARTS = 1000
_BINARY = re.compile(rb"[\x00-\x08]")

SCHEMA = {
    "requestBody": {
        "required": True,
        "content": {
            "application/octet-stream": {"schema": {"type": "string", "format": "binary"}},
            "multipart/form-data": {
                "schema": {
                    "type": "object",
                    "properties": {"images": {"type": "array", "items": {"type": "string", "format": "binary"}}},
                }
            },
        },
    }
}


async def read_uploads(request: Request, limits: Limits, claim: Callable[[int, int], None]) -> list[Sample]:
    """The body as one image, or each file of a form. A file's name only labels its answer: it is never opened."""
    if int(request.headers.get("content-length") or 0) > limits.request_bytes:
        raise make_too_large_error(limits)
    claim(1, 0)
    chunks = []
    try:
        kind, options = parse_options_header(request.headers.get("content-type"))
        form = _Form(options.get(b"boundary", b""), claim) if kind.lower() == b"multipart/form-data" else None
        async with asyncio.timeout(limits.upload_seconds):
            async for chunk in request.stream():
                claim(0, len(chunk))
                if form:
                    form.parser.write(chunk)
                else:
                    chunks.append(chunk)
    except TimeoutError as error:
        raise HTTPException(408, f"the upload took more than {limits.upload_seconds:g} seconds") from error
    except asyncio.CancelledError as error:
        raise HTTPException(503, "the service stopped before the upload ended") from error
    except ClientDisconnect as error:
        raise HTTPException(400, "the upload broke off") from error
    except (FormParserError, ValueError) as error:
        raise HTTPException(400, f"the form is damaged: {first_line(error)}") from error
    if form and not form.ended:
        raise HTTPException(400, "the form is cut short")
    if not (form.samples if form else any(chunks)):
        raise HTTPException(400, "no image: send one as the body, or as files of a form. Paths and URLs are never read")
    return form.samples if form else [Sample("[0]", b"".join(chunks))]


class _Form:
    """Collects the parts that are images, or are meant to be."""

    def __init__(self, boundary: bytes, claim: Callable[[int, int], None]) -> None:
        if not boundary:
            raise ValueError("its Content-Type has no boundary")
        self.samples: list[Sample] = []
        self.ended = False
        self._claim, self._parts = claim, 0
        self._field, self._value, self._content = bytearray(), bytearray(), bytearray()
        self._headers = Message()
        self.parser = MultipartParser(
            boundary,
            {
                "on_header_field": lambda data, start, end: self._field.extend(data[start:end]),
                "on_header_value": lambda data, start, end: self._value.extend(data[start:end]),
                "on_part_data": lambda data, start, end: self._content.extend(data[start:end]),
                "on_header_end": self._end_header,
                "on_part_end": self._end_part,
                "on_end": lambda: setattr(self, "ended", True),
            },
        )

    def _end_header(self) -> None:
        if (name := self._field.decode(errors="replace").lower()) in ("content-disposition", "content-type"):
            del self._headers[name]
            self._headers[name] = self._value[:_MOST_HEADER].decode(errors="replace")
        self._field.clear()
        self._value.clear()

    def _end_part(self) -> None:
        self._parts += 1
        if self._parts > _MOST_PARTS:
            raise HTTPException(413, f"a form may have at most {_MOST_PARTS:,} parts")
        content, name = bytes(self._content), self._headers.get_filename()
        if name is not None or self._is_image(content):
            self._claim(bool(self.samples), 0)  # the first has its place already
            self.samples.append(Sample((name or f"[{len(self.samples)}]")[:_MOST_NAME], content))
        self._headers = Message()
        self._content.clear()

    def _is_image(self, content: bytes) -> bool:
        """Tell an image that was sent without a file name from a field of text, such as a note or a token."""
        field = self._headers.get_param("name", header="content-disposition")
        is_text = self._headers.get_content_maintype() == "text" or self._headers.get_content_subtype() == "json"
        return field in ("image", "images") or not is_text or bool(_BINARY.search(content, 0, 1000))
