from dataclasses import replace

import numpy as np
import pytest
import samples

import wenlei
from wenlei import registry
from wenlei.linear.svm import NgramSVM


class ExternalModel(NgramSVM):
    """A model that is defined outside the wenlei package."""


@pytest.fixture
def external_spec():
    yield replace(registry.MODELS["ngram"], name="external", class_path=f"{__name__}:ExternalModel")
    registry.MODELS.pop("external", None)


def test_registered_model_trains_and_loads(external_spec, tmp_path):
    wenlei.register_model(external_spec)
    rows = samples.generate_single_label_rows()
    wenlei.train(rows, "external", output=tmp_path / "model")
    model, texts = wenlei.load(tmp_path / "model"), samples.get_column(rows)
    assert type(model.predictor) is ExternalModel
    np.testing.assert_array_equal(model.predict_proba(texts), wenlei.train(rows, "ngram").predict_proba(texts))


@pytest.mark.parametrize("name", ["ngram", "auto", "ensemble"])
def test_register_model_rejects_name_in_use(name, external_spec):
    with pytest.raises(wenlei.WenleiError, match="already in use"):
        wenlei.register_model(replace(external_spec, name=name))


def test_get_model_spec_suggests_closest_name():
    with pytest.raises(wenlei.WenleiError, match="Did you mean 'ngram'"):
        registry.get_model_spec("ngrams")
