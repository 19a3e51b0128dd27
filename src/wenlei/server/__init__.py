"""The HTTP inference server."""

from __future__ import annotations

import asyncio
import ipaddress
import logging
import os
import socket
from concurrent.futures import ThreadPoolExecutor, wait

import uvicorn

from wenlei.errors import WenleiError
from wenlei.inference.model import Model, load
from wenlei.server.app import create_app
from wenlei.server.schemas import Limits
from wenlei.utils.atomic_write import AnyPath

__all__ = ["Limits", "create_app", "serve"]

logger = logging.getLogger(__name__)

API_KEY_VARIABLE = "WENLEI_API_KEY"
_SIGNAL_POLL_SECONDS = 0.2


def serve(
    model: AnyPath | Model,
    host: str = "127.0.0.1",
    port: int = 8000,
    *,
    min_score: float | None = None,
    max_out_of_scope: float | None = None,
    **limits: int,
) -> None:
    """Serve a model over HTTP until SIGTERM or Ctrl-C.

    The call blocks, also inside a running event loop such as a notebook's. If the environment variable
    ``WENLEI_API_KEY`` is set, ``/predict`` and ``/metrics`` require that key.

    Args:
        model: A Model, or its directory.
        host: The address to listen on. "0.0.0.0" is every IPv4 interface.
        port: The TCP port. 0 selects a free port, which is logged.
        min_score: As for ``predict``. A request can override it.
        max_out_of_scope: As for ``predict``. A request can override it.
        **limits: Fields of `Limits`: ``max_body_bytes``, ``max_texts``, ``max_text_characters``,
            ``max_explained_characters``, ``max_queue`` and ``shutdown_timeout``.

    Returns:
        None, once the requests in progress have finished or ``shutdown_timeout`` has expired. The signal is then
        passed to its previous handler, so Ctrl-C raises ``KeyboardInterrupt``.

    Raises:
        WenleiError: The model cannot be loaded, a limit is invalid, or the address is unavailable.

    Example:
        >>> wenlei.serve("news", port=8000, max_texts=100)  # doctest: +SKIP
    """
    api_key = os.environ.get(API_KEY_VARIABLE)
    if api_key is not None and not api_key.strip():
        raise WenleiError(f"{API_KEY_VARIABLE} is set but empty. Set a key, or unset it to disable authentication.")
    parsed_limits = Limits.parse(limits, "serve")
    model = load(model).with_options(min_score=min_score, max_out_of_scope=max_out_of_scope)
    app = create_app(model, api_key, parsed_limits)
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,  # A client may put a text in the URL by mistake.
        proxy_headers=False,
        ws="none",
        timeout_graceful_shutdown=parsed_limits.shutdown_timeout,
    )
    server = uvicorn.Server(config)
    logging.getLogger("uvicorn.error").addFilter(_is_not_cancellation)
    with _open_listener(host, port) as listener, server.capture_signals(), ThreadPoolExecutor(1) as executor:
        address, port = listener.getsockname()[:2]
        if not api_key and not ipaddress.ip_address(address).is_loopback:
            logger.warning(
                "Anyone who can reach %s can use the model. Set %s to require a key.", host, API_KEY_VARIABLE
            )
        logger.info("Serving on http://%s:%d", f"[{address}]" if ":" in address else address, port)
        # The server's event loop gets its own thread, since the calling thread may already be running one.
        server_future = executor.submit(server.run, [listener])
        try:
            while not server_future.done():  # On Windows, a wait without a timeout blocks signal handlers.
                wait([server_future], _SIGNAL_POLL_SECONDS)
        finally:
            server.should_exit = True
        server_future.result()


def _is_not_cancellation(record: logging.LogRecord) -> bool:
    """Uvicorn logs one line when the shutdown timeout expires, and then a traceback for each cancelled request."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))


def _open_listener(host: str, port: int) -> socket.socket:
    if not host:  # A socket would bind to every interface, but the usual cause is an unset shell variable.
        raise WenleiError("`host` is empty. Pass 127.0.0.1 for local clients only, or 0.0.0.0 for every interface.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError, TypeError) as error:
        raise WenleiError(f"Cannot listen on {host}:{port}: {error}. Choose another `host` or `port`.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
