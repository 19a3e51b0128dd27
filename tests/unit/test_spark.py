import shutil
import tempfile

from paths import MODEL_FIXTURES_DIRECTORY

import wenlei


def create_frame(spark, texts):
    from pyspark.sql import functions

    return spark.range(len(texts), numPartitions=3).select(functions.lit(texts)[functions.col("id")].alias("text"))


def test_udf_matches_predict_without_model_directory(spark, model_directory, model, texts, tmp_path):
    copied_directory, texts = shutil.copytree(model_directory, tmp_path / "copy"), [*texts[:150], None, ""]
    label_udf, struct_udf = wenlei.spark_udf(copied_directory), wenlei.spark_udf(copied_directory, top=2, explain=True)
    shutil.rmtree(copied_directory)
    rows = create_frame(spark, texts).select(label_udf("text"), struct_udf("text")).collect()
    assert [row[0] for row in rows] == model.predict(texts)
    expected = wenlei.predict(model, texts, top=2, explain=True).drop("text").to_dicts()
    assert [row[1].asDict(recursive=True) for row in rows] == expected


def test_udf_loads_model_once_per_worker(spark, model, texts, tmp_path):
    class UnpickleRecorder:
        """Leaves a directory each time that it is unpickled."""

        def __reduce__(self):
            return tempfile.mkdtemp, ("", "", str(tmp_path))

    recording_model = wenlei.Model(model.manifest.model_copy(update={"history": [UnpickleRecorder()]}), model.files)
    assert len(create_frame(spark, texts).select(wenlei.spark_udf(recording_model)("text")).collect()) == len(texts)
    assert len(list(tmp_path.iterdir())) == 1


def test_udf_returns_type_of_each_task(spark, texts):
    model_directories = [
        model_directory
        for task in ("multi-label", "entities", "answers")
        for model_directory in MODEL_FIXTURES_DIRECTORY.glob(f"1-{task}")
    ]
    models, texts = list(map(wenlei.load, model_directories)), [*texts[:2], ""]
    columns = [wenlei.spark_udf(model)(*["text"] * (1 + model.manifest.pairs)) for model in models]
    rows = create_frame(spark, texts).select(*(c.alias(str(index)) for index, c in enumerate(columns))).collect()
    for index, model in enumerate(models):
        expected = model.predict(texts, texts if model.manifest.pairs else None)
        assert [row.asDict(recursive=True)[str(index)] for row in rows] == expected
