import numpy as np
import pytest
import samples

import wenlei
from wenlei.inference.model import Model
from wenlei.model_selection.soft_labels import compute_soft_labels


@pytest.fixture(scope="module")
def teacher(generate_keyword_rows):
    """It has word tokens, and its classes are in another order than the data's."""
    initial_model = wenlei.train(
        [row for row in generate_keyword_rows(60, 1) if row["label"] != "a"], "ngram", words=True
    )
    return wenlei.train(generate_keyword_rows(3000, 2), start_from=initial_model)


@pytest.mark.parametrize("student", ["ngram", "fasttext", "textcnn"])
def test_student_learns_teacher_vocabulary(student, generate_keyword_rows, teacher, tmp_path, cli):
    teacher.save(tmp_path / "teacher")
    data, dev = (samples.write_jsonl(tmp_path / f"{seed}.jsonl", generate_keyword_rows(200, seed)) for seed in (3, 4))
    (tmp_path / "more.txt").write_text("\n".join(samples.get_column(generate_keyword_rows(2000, 5))), encoding="utf-8")
    options = ["--unlabelled", tmp_path / "more.txt", "--dev", dev, "--model", student, "--json"]
    options += ["--set", "epochs=5"] if student == "textcnn" else []
    summary = cli("distill", data, "--teacher", *[tmp_path / "teacher"] * 2, "-o", tmp_path / "student", *options).json
    assert summary["plain_student_accuracy"] < 0.8 < 0.9 < min(summary["accuracy"], summary["teacher_accuracy"])
    assert wenlei.evaluate(tmp_path / "student", generate_keyword_rows(200, 6)).to_dict()["accuracy"] > 0.9


def test_soft_labels_are_aligned_by_class_and_cached(generate_keyword_rows, teacher, monkeypatch):
    texts, scored_texts, compute_logits = samples.get_column(generate_keyword_rows(30, 3)), [], Model.compute_logits
    expected = teacher.predict_proba(texts)[:, np.argsort(teacher.classes_)]
    monkeypatch.setattr(
        Model,
        "compute_logits",
        lambda self, texts, pairs: scored_texts.extend(texts) or compute_logits(self, texts, pairs),
    )
    compute_soft_labels([teacher], texts[:20], None, ["a", "b", "c"], 2)
    np.testing.assert_allclose(compute_soft_labels([teacher], texts, None, ["a", "b", "c"], 1)[1], expected, atol=1e-5)
    assert sorted(scored_texts) == sorted(texts)


def test_distill_scores_only_uncached_spliced_texts(generate_keyword_rows, teacher, monkeypatch):
    data, dev, scored_texts, compute_logits = (
        generate_keyword_rows(100, 3),
        generate_keyword_rows(50, 4),
        [],
        Model.compute_logits,
    )
    wenlei.distill(data, teacher, "ngram", dev=dev, copies=2)
    monkeypatch.setattr(
        Model,
        "compute_logits",
        lambda self, texts, pairs: scored_texts.extend(texts) or compute_logits(self, texts, pairs),
    )
    wenlei.distill(data, teacher, "ngram", dev=dev, copies=3)
    assert 0 < len(scored_texts) <= 100


def test_many_spliced_texts_preserve_linear_student_accuracy(generate_keyword_rows, teacher):
    few, many = (
        wenlei.distill(
            generate_keyword_rows(400, 3), teacher, "fasttext", dev=generate_keyword_rows(300, 4), copies=ratio
        )
        for ratio in (1, 50)
    )
    assert many.manifest.scores["accuracy"] > few.manifest.scores["accuracy"] - 0.05


def test_distill_keeps_predictive_particle_with_unlabeled_texts():
    rows = [
        {"text": row["text"] + "呢啊"[index % 2], "label": index % 2}
        for index, row in enumerate(samples.generate_single_label_rows(350))
    ]
    unlabeled_texts, teacher = samples.get_column(rows[150:]), wenlei.train(rows[:100], "ngram")
    student = wenlei.distill(rows[:100], teacher, "dpcnn", dev=rows[100:150], unlabelled=unlabeled_texts, copies=0)
    assert student.manifest.scores["accuracy"] > 0.9


def test_distill_validates_only_on_unseen_rows(generate_keyword_rows, teacher):
    unseen_rows = [row for row in generate_keyword_rows(100, 7) if not teacher.has_seen(row["text"])[0]]
    student = wenlei.distill(
        generate_keyword_rows(3000, 2)[:900] + unseen_rows, teacher, "ngram", unlabelled=samples.get_column(unseen_rows)
    )
    is_held_out = ~student.has_seen(samples.get_column(unseen_rows))
    assert student.manifest.held_out_rows == is_held_out.sum() > 30


def test_distill_supports_multi_label_data():
    teacher = wenlei.train(samples.generate_multi_label_rows(300), "ngram")
    student = wenlei.distill(
        samples.generate_multi_label_rows(100, seed=1), teacher, "ngram", dev=samples.generate_multi_label_rows(seed=2)
    )
    assert min(student.manifest.scores.values()) > 0.9
    assert len(student.manifest.scores) == 3


def test_distill_rejects_class_unknown_to_teacher(generate_keyword_rows, teacher):
    with pytest.raises(wenlei.WenleiError, match="lacks: 'd'"):
        wenlei.distill([*generate_keyword_rows(30, 3), {"text": "new", "label": "d"}], teacher, "ngram")


def test_distill_excludes_spliced_texts_from_training_row_count(generate_keyword_rows):
    teacher = wenlei.train(generate_keyword_rows(200, 0), "ngram")
    assert (
        wenlei.distill(
            generate_keyword_rows(200, 0), teacher, "ngram", dev=generate_keyword_rows(50, 1), copies=3
        ).manifest.training_rows
        == 200
    )
