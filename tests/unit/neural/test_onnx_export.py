import logging

import numpy as np
import pytest
import samples

import wenlei

ROWS = samples.generate_single_label_rows(60)


@pytest.mark.parametrize(
    ("failing_function", "expected_message", "has_float_graph"),
    [
        ("torch.onnx.export", "ONNX export failed", False),
        ("wenlei.neural.export.onnx_export.quantize_graph", "int8 quantization failed", True),
    ],
)
def test_export_failure_logs_error_and_keeps_weights(
    failing_function, expected_message, has_float_graph, monkeypatch, caplog
):
    def raise_type_error(*arguments, **options):
        raise TypeError("unexpected keyword argument")

    texts = samples.get_column(ROWS)
    expected = wenlei.train(ROWS, "textcnn", epochs=1, int8=False).compute_logits(texts).logits
    monkeypatch.setattr(failing_function, raise_type_error)
    model = wenlei.train(ROWS, "textcnn", epochs=1, int8=True)
    (record,) = (record for record in caplog.records if record.levelno == logging.ERROR)
    assert expected_message in record.getMessage()
    assert ("pieces.onnx" in model.files) == has_float_graph
    np.testing.assert_allclose(model.compute_logits(texts).logits, expected, atol=1e-4)
