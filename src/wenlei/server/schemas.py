"""Request and response schemas. They are built for each model, so the OpenAPI document matches its task."""

from __future__ import annotations

from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, create_model, model_validator

from wenlei.inference.model import Model
from wenlei.settings import BaseSettings, PositiveInteger

#: A network runs dozens of times to explain one text.
MAX_EXPLAINED_TEXTS = 32
#: JSON Schema treats 3.0 as an integer.
_JsonCount = Annotated[
    PositiveInteger, BeforeValidator(lambda value: int(value) if type(value) is float and value.is_integer() else value)
]


class Limits(BaseSettings):
    """The configurable limits of the server."""

    max_body_bytes: PositiveInteger = 10_000_000
    """A larger request body returns 413."""
    max_texts: PositiveInteger = 1_000
    """A request with more texts returns 422."""
    max_text_characters: PositiveInteger = 1_000_000
    """A longer text or pair returns 413."""
    max_explained_characters: PositiveInteger = 200_000
    """A request with ``explain`` and more characters in total returns 413. This also bounds the number of spans."""
    max_queue: PositiveInteger = 10_000
    """A request that would put more texts than this in its queue returns 503."""
    shutdown_timeout: PositiveInteger = 10
    """Seconds that ``serve`` waits for requests in progress after SIGTERM or Ctrl-C."""


class BaseRequest(BaseModel):
    """The fields common to all tasks. A field that the model does not support is rejected."""

    model_config = ConfigDict(extra="forbid", strict=True)

    texts: list[Any]

    @model_validator(mode="after")
    def _validate_text_count(self) -> Self:
        fields = vars(self)
        if "pairs" in fields and len(fields["pairs"]) != len(self.texts):
            raise ValueError(f"there are {len(self.texts)} texts but {len(fields['pairs'])} pairs")
        if fields.get("explain") and len(self.texts) > MAX_EXPLAINED_TEXTS:
            raise ValueError(f"at most {MAX_EXPLAINED_TEXTS} texts are explained in one request")
        return self


class ErrorResponse(BaseModel):
    detail: str


class HealthResponse(BaseModel):
    status: str = "ok"


def build_request_schema(model: Model, limits: Limits) -> type[BaseRequest]:
    def build_texts_field(description: str, annotation: Any = list[str]) -> tuple[Any, Any]:
        return annotation, Field(max_length=limits.max_texts, fail_fast=True, description=description)

    fields: dict[str, Any] = {"texts": build_texts_field("The texts, or the passages to find answers in.")}
    if len(text_columns := model.manifest.columns.text) > 1:
        description = f"Each item is a record with the keys {', '.join(text_columns)}, or a text that joins them."
        fields["texts"] = build_texts_field(description, list[str | dict[str, Any]])
    if model.manifest.pairs:
        fields["pairs"] = build_texts_field("The second text, or the question, for each text.")
    if model.label_space.task.is_classification:
        fields["top"] = _JsonCount | None, Field(None, description="Add this many of the most probable labels.")
        fields["explain"] = bool, Field(False, description=f"Explain each of at most {MAX_EXPLAINED_TEXTS} texts.")
        fields["min_score"] = _build_threshold_field("Predict no label whose probability is below this.")
        if model.decision_rule.calibration.out_of_scope is not None:
            fields["max_out_of_scope"] = _build_threshold_field(
                "Predict no label for a text whose out-of-scope score is above this, and add that score."
            )
    return create_model("Request", __base__=BaseRequest, **fields)


def _build_threshold_field(description: str) -> tuple[Any, Any]:
    return Annotated[float, Field(ge=0, le=1)] | None, Field(None, description=f"{description} Default: the server's.")


def build_response_schema(model: Model) -> type[BaseModel]:
    task = model.label_space.task
    fields: dict[str, Any] = {name: (cell_type, ...) for name, cell_type in task.get_output_schema().items()}
    fields |= {name: (cell_type | None, None) for name, cell_type in task.optional_output_schema.items()}
    result_schema: Any = create_model("Result", **fields)
    return create_model("Response", predictions=(list[result_schema], ...))
