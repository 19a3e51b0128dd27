import pytest

from wenlei.neural.architectures.parameter_names import migrate_parameter_name


@pytest.mark.parametrize(
    ("stored_name", "expected"),
    [
        ("network.body.embeddings.LayerNorm.bias", "network.backbone.embeddings.LayerNorm.bias"),
        ("network.reader.encoder.stacks.1.start", "network.document_encoder.encoder.directions.1.initial_state"),
        ("network.words.encoder.stacks.0.rnn.bias_hh_l0", "network.word_encoder.encoder.directions.0.rnn.bias_hh_l0"),
        ("network.tokens.weight", "network.token_embedding.weight"),
        ("network.bigrams.1.weight", "network.bigram_embedding.1.weight"),
        ("network.widen.weight", "network.region_projection.weight"),
        ("network.pooling.shares", "network.pooling.layer_logits"),
        ("output.weight", "output.weight"),
    ],
)
def test_migrate_parameter_name_returns_current_name(stored_name, expected):
    assert migrate_parameter_name(stored_name) == expected
    assert migrate_parameter_name(expected) == expected
