"""``wenlei serve``"""

from __future__ import annotations

import os
import signal
from typing import Annotated, Any

import typer

import wenlei
from wenlei.cli import options


def serve(
    model: options.ModelDirectory,
    host: Annotated[str, typer.Option(help="The address to listen on. 0.0.0.0 is every interface.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The TCP port. 0 selects a free port.")] = 8000,
    min_score: options.MinScore = None,
    max_out_of_scope: options.MaxOutOfScope = None,
    max_body_bytes: Annotated[int | None, typer.Option(min=1, help="Bytes per request. Default: 10 million.")] = None,
    max_texts: Annotated[int | None, typer.Option(min=1, help="Texts per request. Default: 1,000.")] = None,
    max_text_characters: Annotated[
        int | None, typer.Option(min=1, help="Characters per text. Default: 1 million.")
    ] = None,
    max_explained_characters: Annotated[
        int | None, typer.Option(min=1, help="Characters per request with explain. Default: 200,000.")
    ] = None,
    max_queue: Annotated[int | None, typer.Option(min=1, help="Texts per queue. Default: 10,000.")] = None,
    shutdown_timeout: Annotated[
        int | None, typer.Option(min=1, help="Seconds to wait for requests after SIGTERM. Default: 10.")
    ] = None,
) -> None:
    """Serve a model over HTTP. If WENLEI_API_KEY is set, requests must include that key."""
    limits: dict[str, Any] = {
        "max_body_bytes": max_body_bytes,
        "max_texts": max_texts,
        "max_text_characters": max_text_characters,
        "max_explained_characters": max_explained_characters,
        "max_queue": max_queue,
        "shutdown_timeout": shutdown_timeout,
    }
    limits = {name: value for name, value in limits.items() if value}
    # Uvicorn raises the signal again after its graceful shutdown. A normal exit would then wait for any model call that
    # outlasted the shutdown timeout, and the server has no files to clean up.
    previous_handler = signal.signal(signal.SIGTERM, lambda signal_number, frame: os._exit(0))
    try:
        wenlei.serve(model, host, port, min_score=min_score, max_out_of_scope=max_out_of_scope, **limits)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
