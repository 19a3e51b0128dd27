"""One class for each task, which owns its targets, calibration, decoding, metrics and output schema."""

from wenlei.tasks.base import Task
from wenlei.tasks.classification import ClassificationTask
from wenlei.tasks.label_space import LabelSpace, find_classes
from wenlei.tasks.lookup import get_classification_task, get_span_task, get_task
from wenlei.tasks.spans import SpanTask

__all__ = [
    "ClassificationTask",
    "LabelSpace",
    "SpanTask",
    "Task",
    "find_classes",
    "get_classification_task",
    "get_span_task",
    "get_task",
]
