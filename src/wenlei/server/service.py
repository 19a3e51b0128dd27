"""Handling of one prediction request: authentication, validation, limits and error responses."""

from __future__ import annotations

import hmac
import json
import logging
import traceback
from collections.abc import Mapping
from itertools import chain, islice
from time import perf_counter

from fastapi import HTTPException, Request, Response
from pydantic import ValidationError

from wenlei.calibration.decision_options import DecisionOptions
from wenlei.errors import WenleiError
from wenlei.inference.inputs import convert_to_texts
from wenlei.inference.model import Model
from wenlei.server.batching import Job, QueueFullError, Scheduler, encode_json
from wenlei.server.buffers import SMALL_BUFFER_BYTES, BufferBudget, LargeJsonResponse, Reservation, read_body
from wenlei.server.metrics import ServerMetrics
from wenlei.server.schemas import Limits, build_request_schema
from wenlei.text.normalization import MAX_EXPANSION_FACTOR, count_normalized_characters

logger = logging.getLogger(__name__)

MAX_RESPONSE_BYTES = 50_000_000
#: The buffer budget fits this many requests with the largest body and the largest response.
_MAX_CONCURRENT_LARGEST_REQUESTS = 4
#: More than any schema has. Pydantic would build an error for each of millions of unknown fields.
_MAX_VALIDATED_FIELDS = 16


class PredictionService:
    def __init__(self, model: Model, api_key: str | None, limits: Limits) -> None:
        self._api_key = None if api_key is None else api_key.strip().encode(errors="surrogateescape")
        self._limits = limits
        self._columns = model.manifest.columns
        self._class_count = len(model.classes_)
        self._budget = BufferBudget(_MAX_CONCURRENT_LARGEST_REQUESTS * (limits.max_body_bytes + MAX_RESPONSE_BYTES))
        self.request_schema = build_request_schema(model, limits)
        self.metrics = ServerMetrics()
        self._scheduler = Scheduler(model, limits.max_queue, self.metrics.batch_texts.observe)
        self.metrics.queued_texts.set_function(self._scheduler.count_queued_texts)

    async def predict(self, request: Request) -> Response:
        """Return one result for each text, in input order."""
        start_time = perf_counter()
        try:
            self.check_api_key(request)
            with Reservation(self._budget) as reservation:
                job = self._parse_job(await read_body(request, self._limits.max_body_bytes, reservation))
                body = b'{"predictions":[%b]}' % b",".join(await self._run_job(job, request, reservation))
            is_small = len(body) <= SMALL_BUFFER_BYTES
            response = (
                Response(body, 200, None, "application/json") if is_small else LargeJsonResponse(body, self._budget)
            )
        except HTTPException as error:
            response = _build_error_response(error.status_code, error.detail, error.headers)
        except QueueFullError:
            response = _build_error_response(503, "The request queue is full. Retry later.", {"Retry-After": "1"})
        except WenleiError as error:
            response = _build_error_response(422, str(error))
        except Exception as error:
            # The exception message is omitted, since it may contain an input text.
            stack = "".join(traceback.format_tb(error.__traceback__))
            logger.error("%s in a request:\n%s", type(error).__name__, stack)
            response = _build_error_response(500, "Prediction failed. The server log has the traceback.")
        self.metrics.record_request(response.status_code, perf_counter() - start_time)
        return response

    def check_api_key(self, request: Request) -> None:
        if self._api_key is None:
            return
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        header_value = token if scheme.lower() == "bearer" else request.headers.get("x-api-key", "")
        # Strip the bytes, not the Latin-1 string: a UTF-8 key can end in 0x85 or 0xA0, which str.strip removes.
        received_key = header_value.encode("latin-1").strip()
        if not received_key or not hmac.compare_digest(received_key, self._api_key):
            detail = "The API key is missing or incorrect. Send the header: Authorization: Bearer KEY"
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})

    def _parse_job(self, body: bytearray) -> Job:
        try:
            payload = json.loads(body)
            if isinstance(payload, dict) and len(payload) > _MAX_VALIDATED_FIELDS:
                payload = dict(islice(payload.items(), _MAX_VALIDATED_FIELDS))
            fields = vars(self.request_schema.model_validate(payload))
        except ValidationError as error:
            first_error = error.errors(include_input=False)[0]
            location = ".".join(map(str, first_error["loc"]))[:100] or "The body"
            raise HTTPException(422, f"{location}: {first_error['msg']}. See /openapi.json.") from None
        except (ValueError, RecursionError):
            raise HTTPException(422, 'The body is not JSON in UTF-8. Send {"texts": ["..."]}.') from None
        top = min(fields.get("top") or 0, self._class_count)
        options = DecisionOptions(fields.get("min_score"), fields.get("max_out_of_scope"))
        texts = convert_to_texts(fields["texts"], self._columns) if len(self._columns.text) > 1 else fields["texts"]
        job = Job(texts, fields.get("pairs", []), top, fields.get("explain", False), options)
        self._check_character_limits(job)
        return job

    def _check_character_limits(self, job: Job) -> None:
        """The limits apply to normalized text, which determines the work and can be many times longer."""
        limits = self._limits
        min_limit = min(limits.max_explained_characters, limits.max_text_characters, limits.max_body_bytes)
        if MAX_EXPANSION_FACTOR * sum(map(len, chain(job.texts, job.pairs))) <= min_limit:
            return
        lengths = list(map(count_normalized_characters, chain(job.texts, job.pairs)))
        if job.explain and sum(lengths) > limits.max_explained_characters:
            raise HTTPException(
                413,
                f"The request has {sum(lengths):,} normalized characters, and the limit with explain is "
                f"{limits.max_explained_characters:,}. Split the request, or remove explain.",
            )
        if max(lengths) > limits.max_text_characters:
            raise HTTPException(
                413,
                f"A text has {max(lengths):,} normalized characters, and the limit is {limits.max_text_characters:,}. "
                "Shorten or split it.",
            )
        if sum(lengths) > limits.max_body_bytes:
            raise HTTPException(
                413,
                f"The request has {sum(lengths):,} normalized characters, and the limit is "
                f"{limits.max_body_bytes:,}. Split the request.",
            )

    async def _run_job(self, job: Job, request: Request, reservation: Reservation) -> list[bytes]:
        """Return the JSON fragments of the response."""
        if not job.texts:
            return []
        queue, job_slices = self._scheduler.plan_request(job)
        fragments: list[bytes] = []
        response_bytes = 0
        with queue.reserve_capacity(len(job.texts)):
            for job_slice in job_slices:
                if fragments and await request.is_disconnected():
                    raise HTTPException(408, "The client disconnected.")
                fragments.append(await queue.submit_job(job_slice))
                response_bytes += len(fragments[-1])
                if response_bytes > MAX_RESPONSE_BYTES:
                    detail = f"The response exceeds {MAX_RESPONSE_BYTES:,} bytes. Send fewer texts, or reduce top."
                    raise HTTPException(413, detail)
                reservation.add_bytes(len(fragments[-1]))
        return fragments


def _build_error_response(status_code: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    return Response(encode_json({"detail": detail}), status_code, headers, "application/json")
