import numpy as np
import polars as pl

from wenlei.data_quality.domain_classifier import fit_domain_classifier


def test_domain_classifier_handles_set_of_identical_texts(generate_headlines):
    texts = pl.Series([row["text"] for row in generate_headlines(60)])
    result = fit_domain_classifier(texts, pl.Series(["同一句话"] * 30), seed=0)
    assert np.isfinite(result.density_ratios).all()
    assert result.auc > 0.8
