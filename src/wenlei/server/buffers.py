"""Limits on the memory and time that request and response bodies use."""

from __future__ import annotations

import asyncio
from contextlib import suppress

from fastapi import HTTPException, Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

READ_TIMEOUT_SECONDS = 20
WRITE_TIMEOUT_SECONDS = 60
#: A request that buffers at most this much is never rejected for memory, so large requests cannot starve small ones.
SMALL_BUFFER_BYTES = 65_536


class BufferBudget:
    """The bytes that all requests together may buffer. Used from one event loop."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.used_bytes = 0


class Reservation:
    """One request's part of a `BufferBudget`, released when the ``with`` block exits."""

    def __init__(self, budget: BufferBudget, byte_count: int = 0) -> None:
        self._budget = budget
        self._byte_count = byte_count

    def __enter__(self) -> Reservation:
        self._budget.used_bytes += self._byte_count
        return self

    def __exit__(self, *exception: object) -> None:
        self._budget.used_bytes -= self._byte_count

    def add_bytes(self, byte_count: int) -> None:
        self._byte_count += byte_count
        self._budget.used_bytes += byte_count
        if self._byte_count > SMALL_BUFFER_BYTES and self._budget.used_bytes > self._budget.max_bytes:
            raise HTTPException(503, "Too many large requests are in progress. Retry later.", {"Retry-After": "1"})


async def read_body(request: Request, max_body_bytes: int, reservation: Reservation) -> bytearray:
    body = bytearray()
    try:
        async with asyncio.timeout(READ_TIMEOUT_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > max_body_bytes:
                    raise HTTPException(413, f"The body exceeds {max_body_bytes:,} bytes. Split the request.")
                reservation.add_bytes(len(chunk))
    except (TimeoutError, ClientDisconnect):
        detail = f"The body was not received within {READ_TIMEOUT_SECONDS} seconds."
        raise HTTPException(408, detail, {"Connection": "close"}) from None
    return body


class LargeJsonResponse(Response):
    """Counts against the budget until the client has read it, or until the write timeout."""

    media_type = "application/json"

    def __init__(self, body: bytes, budget: BufferBudget) -> None:
        super().__init__(body)
        self._budget = budget

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The ASGI server closes the connection of an incomplete response.
        with Reservation(self._budget, len(self.body)), suppress(TimeoutError):
            async with asyncio.timeout(WRITE_TIMEOUT_SECONDS):
                await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
                # Flow control applies between messages. A single message would be buffered whole in the transport.
                for start in range(0, len(self.body), SMALL_BUFFER_BYTES):
                    end = start + SMALL_BUFFER_BYTES
                    chunk = self.body[start:end]
                    await send({"type": "http.response.body", "body": chunk, "more_body": end < len(self.body)})
