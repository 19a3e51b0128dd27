"""Looking up a task by the name that datasets and saved models store."""

from __future__ import annotations

from wenlei.tasks.base import Task
from wenlei.tasks.classification import ClassificationTask
from wenlei.tasks.entity_recognition import EntityRecognitionTask
from wenlei.tasks.multi_label import MultiLabelTask
from wenlei.tasks.question_answering import QuestionAnsweringTask
from wenlei.tasks.single_label import SingleLabelTask
from wenlei.tasks.spans import SpanTask

_CLASSIFICATION_TASKS: dict[str, ClassificationTask] = {
    task.name: task for task in (SingleLabelTask(), MultiLabelTask())
}
_SPAN_TASKS: dict[str, SpanTask] = {task.name: task for task in (EntityRecognitionTask(), QuestionAnsweringTask())}
_TASKS: dict[str, Task] = {**_CLASSIFICATION_TASKS, **_SPAN_TASKS}


def get_task(name: str) -> Task:
    """Return the task for a ``TaskName``.

    >>> get_task("multi-label").primary_metric
    'micro_f1'
    """
    return _TASKS[name]


def get_classification_task(name: str) -> ClassificationTask:
    """Return ``get_task(name)`` for a caller that has already rejected span tasks."""
    return _CLASSIFICATION_TASKS[name]


def get_span_task(name: str) -> SpanTask:
    """Return ``get_task(name)`` for a caller that has already excluded classification tasks."""
    return _SPAN_TASKS[name]
