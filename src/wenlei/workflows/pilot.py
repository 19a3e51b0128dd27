"""The ``pilot`` command."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Unpack

from wenlei.data.examples import get_label_key
from wenlei.data_quality.pilot_annotations import Annotation, AnnotationPool, Answer, AskCallback, Question
from wenlei.data_quality.pilot_statistics import compute_pilot_statistics
from wenlei.data_quality.results import Pilot
from wenlei.errors import WenleiError
from wenlei.io.read_options import ReadOptions
from wenlei.io.reader import Source, read_dataset
from wenlei.io.writer import validate_table_path
from wenlei.tasks import find_classes, get_task
from wenlei.utils.atomic_write import AnyPath


def pilot(
    data: Source,
    output: AnyPath,
    *,
    ask: AskCallback | None = None,
    labels: Sequence[str] | None = None,
    several: bool = False,
    size: int = 200,
    compare: AnyPath | None = None,
    seed: int = 0,
    clock: Callable[[], float] = time.perf_counter,
    **read_options: Unpack[ReadOptions],
) -> Pilot:
    """Test a label scheme: time an annotator on a sample of texts, and measure difficulty and agreement.

    Args:
        data: The texts. Unless ``labels`` is passed, their labels define the classes and are hidden from the annotator.
        output: The answer file, which is written after each answer. If it exists, annotation resumes.
        ask: A callback that receives a ``Question`` and returns an ``Answer``, ``"again"`` (restart the timer),
            ``"back"`` (undo the last answer) or ``"stop"``. If None, only the saved answers are evaluated.
        labels: The classes, for unlabeled data.
        several: Allow more than one of ``labels`` for a text.
        size: The sample size.
        compare: A second annotator's answer file.
        seed: The random seed. The same data and seed give the same sample.
        clock: A function that returns the current time in seconds.
        **read_options: Read options, such as ``text_column``.

    Returns:
        The fraction of hard texts, the confused label pairs and Cohen's kappa.

    Raises:
        WenleiError: If there are fewer than two classes or no answers, or an answer file belongs to other data.

    Example:
        >>> from tempfile import TemporaryDirectory
        >>> texts, classes = ["great room", "rude staff"], ["good", "bad"]
        >>> with TemporaryDirectory() as directory:
        ...     pilot(texts, f"{directory}/answers.csv", labels=classes, ask=lambda _: Answer(["good"])).rows
        2
    """
    validate_table_path(output, inputs=[data, compare])
    dataset = read_dataset(data, labeled=labels is None, **read_options)
    task = get_task(dataset.task)
    class_names = list(dict.fromkeys(map(get_label_key, find_classes(dataset) if labels is None else labels)))
    if len(class_names) < 2 or not task.is_classification:
        raise WenleiError("A pilot needs at least two classes that apply to whole texts. Pass them as `labels`.")
    is_multilabel = several or task.is_multilabel
    pool = AnnotationPool(dataset)
    sample_keys = pool.sample_keys(size, seed)
    annotations = pool.read_annotations(output) if Path(output).expanduser().exists() else {}
    other_annotations = None if compare is None else pool.read_annotations(compare)

    while ask and (key := next((key for key in sample_keys if key not in annotations), None)):
        text = pool.get_displayed_text(key)
        start_time = clock()
        response = ask(Question(text, class_names, is_multilabel, len(annotations) + 1, len(sample_keys)))
        if response == "stop":
            break
        if isinstance(response, Answer):
            annotations[key] = Annotation(response, clock() - start_time)
        elif response == "back" and annotations:
            annotations.popitem()
        pool.write_annotations(annotations, output, is_multilabel)
    if not annotations:
        raise WenleiError(f"{output} has no answers. Annotate at least one text first.")
    return compute_pilot_statistics(pool, annotations, other_annotations, is_multilabel)
