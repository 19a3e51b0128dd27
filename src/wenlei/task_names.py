"""Task names, for the layers below ``wenlei.tasks``. Behavior that depends on the task belongs in that package."""

from typing import Literal

TaskName = Literal["single-label", "multi-label", "entities", "answers"]

# For declaring which tasks a model or a setting supports.
CLASS_TASKS: tuple[TaskName, ...] = ("single-label", "multi-label")
SPAN_TASKS: tuple[TaskName, ...] = ("entities", "answers")
