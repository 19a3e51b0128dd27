import pytest
from paths import MODEL_FIXTURES_DIRECTORY

import wenlei
from wenlei.neural.model_factory import load_task_model


def test_load_task_model_rejects_unknown_task():
    model = wenlei.load(MODEL_FIXTURES_DIRECTORY / "1-textcnn")
    artifact = model.artifact._replace(config=model.artifact.config | {"task": "regression"})
    with pytest.raises(wenlei.WenleiError, match="no head for task='regression'"):
        load_task_model(artifact, model.predictor.pipeline.token_encoder)
