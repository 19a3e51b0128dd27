"""Each network is compared with its paper's equations, written as loops over one unpadded text."""

import math

import pytest
import torch

import wenlei
from wenlei.neural.architectures.dpcnn import DPCNN
from wenlei.neural.architectures.han import HAN
from wenlei.neural.architectures.rcnn import TextRCNN
from wenlei.neural.architectures.reformer import Reformer
from wenlei.neural.architectures.textcnn import TextCNN
from wenlei.text.tokenization import Tokenizer
from wenlei.text.vocabulary import Vocabulary

VOCABULARY = Vocabulary(Tokenizer()).extend_with_texts(["甲乙丙丁戊己庚辛壬癸"] * 2, with_bigrams=True)
DROPOUTS = ("dropout", "token_dropout", "bigram_dropout", "embedding_dropout")
LENGTHS = [5, 1, 19, 2, 8]  # Unsorted, to detect a mix-up of rows.
VARIANTS = [
    (DPCNN, {"blocks": 3, "filters": 6}),
    (DPCNN, {"blocks": 7, "filters": 5, "region": "convolution", "region_sizes": (1, 2, 5)}),
    (TextCNN, {"widths": (1, 4, 5), "filters": 3}),
    *((TextRCNN, {"cell": cell, "hidden": 4}) for cell in ("lstm", "gru", "rnn")),
    (TextRCNN, {"context": "plain", "layers": 2, "bidirectional": False}),
    (HAN, {"cell": "gru", "hidden": 4}),
    (HAN, {"cell": "lstm", "layers": 2}),
]


def build_network(network_class, **settings):
    torch.manual_seed(0)
    network = network_class(
        network_class.Settings(**{"embedding": 6} | dict.fromkeys(DROPOUTS, 0) | settings), VOCABULARY
    ).eval()
    for parameter in network.parameters():
        parameter.data.normal_(std=0.3)
    return network


def build_inputs(lengths):
    torch.manual_seed(1)
    return torch.randint(1, 10, (len(lengths), max(lengths) + 3, 2)), torch.tensor(lengths)


def compute_features(network, ids, lengths):
    return network.encode(network.embed(ids), ids, lengths)


def assert_matches_reference(network, compute_reference):
    ids, lengths = build_inputs(LENGTHS)
    expected = [compute_reference(list(network.embed(ids)[row, :length])) for row, length in enumerate(LENGTHS)]
    torch.testing.assert_close(compute_features(network, ids, lengths), torch.stack(expected), atol=1e-4, rtol=1e-4)


def apply_convolution(layer, inputs, starts):
    def get_padded(t):
        return inputs[t] if 0 <= t < len(inputs) else torch.zeros_like(inputs[0])

    return [layer.linear(torch.cat([get_padded(start + j) for j in range(layer.kernel_size)])) for start in starts]


def max_pool(inputs):
    return torch.stack(inputs).amax(0)


def run_reference_rnn(direction, inputs):
    """Return the initial state, followed by the state after each input."""
    rnn, states = direction.rnn, [direction.initial_state[0, 0]]
    cell_state = torch.zeros_like(states[0])
    for x in inputs:
        input_term, hidden_term = rnn.weight_ih_l0 @ x + rnn.bias_ih_l0, rnn.weight_hh_l0 @ states[-1] + rnn.bias_hh_l0
        if isinstance(rnn, torch.nn.LSTM):
            input_gate, forget_gate, candidate, output_gate = (input_term + hidden_term).chunk(4)
            cell_state = forget_gate.sigmoid() * cell_state + input_gate.sigmoid() * candidate.tanh()
            states.append(output_gate.sigmoid() * cell_state.tanh())
        elif isinstance(rnn, torch.nn.GRU):
            reset, update = (input_term + hidden_term).sigmoid().chunk(3)[:2]
            states.append(
                (1 - update) * (input_term.chunk(3)[2] + reset * hidden_term.chunk(3)[2]).tanh() + update * states[-1]
            )
        else:
            states.append((input_term + hidden_term).tanh())
    return states


def compute_reference_attention(block, inputs):
    left, right = block.encoder.directions
    states = [
        torch.cat(pair)
        for pair in zip(run_reference_rnn(left, inputs)[1:], run_reference_rnn(right, inputs[::-1])[:0:-1], strict=True)
    ]
    scores = [math.exp(block.context.weight[0].detach() @ block.project(h).tanh().detach()) for h in states]
    return sum(score * h for score, h in zip(scores, states, strict=True)) / sum(scores)


def test_dpcnn_matches_equations():
    network = build_network(DPCNN, blocks=4, filters=6)

    def compute_reference(embeddings):
        z = [sum(embeddings[max(t - 1, 0) : t + 2]) for t in range(len(embeddings))]
        for level, block in enumerate(network.blocks):
            if level:
                z = [max_pool(z[max(t - 1, 0) : t + 2]) for t in range(0, len(z), 2)]
            starts = range(-1, len(z) - 1)
            hidden = apply_convolution(block.first, [x.relu() if level else x for x in z], starts)
            z = [
                x + y
                for x, y in zip(z, apply_convolution(block.second, [x.relu() for x in hidden], starts), strict=True)
            ]
        return max_pool(z)

    assert_matches_reference(network, compute_reference)


def test_dpcnn_has_parameter_count_of_paper():
    network = build_network(DPCNN, blocks=7, filters=250, embedding=250)
    assert sum(parameter.numel() for parameter in network.blocks.parameters()) == 2_628_500


def test_dpcnn_blocks_are_identity_with_zero_weights():
    network = build_network(DPCNN, blocks=7, filters=6)
    for parameter in network.blocks.parameters():
        parameter.data.zero_()
    assert_matches_reference(
        network, lambda embeddings: max_pool([sum(embeddings[max(t - 1, 0) : t + 2]) for t in range(len(embeddings))])
    )


@pytest.mark.parametrize("padding_mode", ["wide", "equal", "narrow"])
def test_textcnn_matches_equations(padding_mode):
    network = build_network(TextCNN, widths=(3, 4, 5), filters=4, convolution=padding_mode)

    def get_starts(n, m):
        left, right = {"wide": (m - 1, m - 1), "equal": ((m - 1) // 2, m // 2), "narrow": (0, max(m - n, 0))}[
            padding_mode
        ]
        return range(-left, n + right - m + 1)

    def compute_reference(embeddings):
        feature_maps = [
            apply_convolution(layer, embeddings, get_starts(len(embeddings), layer.kernel_size))
            for layer in network.convolutions
        ]
        return torch.cat([max_pool([c.relu() for c in feature_map]) for feature_map in feature_maps])

    assert_matches_reference(network, compute_reference)


@pytest.mark.parametrize("cell", ["rnn", "gru", "lstm"])
@pytest.mark.parametrize("context", ["paper", "plain"])
def test_rcnn_matches_equations(cell, context):
    network = build_network(TextRCNN, cell=cell, context=context, hidden=4)
    state_slice = slice(None, -1) if context == "paper" else slice(1, None)

    def compute_reference(embeddings):
        left, right = network.contexts.directions
        parts = zip(
            run_reference_rnn(left, embeddings)[state_slice],
            run_reference_rnn(right, embeddings[::-1])[state_slice][::-1],
            embeddings,
            strict=True,
        )
        return max_pool([network.project(torch.cat(part)).tanh() for part in parts])

    assert_matches_reference(network, compute_reference)


def test_rcnn_contexts_exclude_current_token_with_two_layers():
    contexts, x = build_network(TextRCNN, layers=2, hidden=4).contexts, torch.randn(1, 9, 6)
    edited = x.index_add(1, torch.tensor([4]), torch.ones(1, 1, 6))
    has_changed = (contexts(x, torch.tensor([9]), True) != contexts(edited, torch.tensor([9]), True))[0]
    assert has_changed[:, :4].any(1).tolist() == [False] * 5 + [True] * 4
    assert has_changed[:, 4:].any(1).tolist() == [True] * 4 + [False] * 5


def test_han_matches_equations_at_both_levels():
    network = build_network(HAN, hidden=4, sentence_hidden=3, shortcuts=False)
    assert_matches_reference(network, lambda embeddings: compute_reference_attention(network.word_encoder, embeddings))
    sentences = torch.randn(2, 4, 8)
    expected = [
        compute_reference_attention(network.document_encoder, list(sentences[0, :2])),
        compute_reference_attention(network.document_encoder, list(sentences[1])),
    ]
    torch.testing.assert_close(network.document_encoder(sentences, torch.tensor([2, 4])), torch.stack(expected))


def test_han_attention_ignores_padding():
    network, (ids, lengths) = build_network(HAN), build_inputs(LENGTHS)
    attention_mask = torch.arange(ids.shape[1]) < lengths[:, None]
    weights = network.compute_word_attention(ids, lengths)
    torch.testing.assert_close(weights.sum(1), torch.ones(5))
    assert not weights[~attention_mask].any()


def test_han_attention_is_uniform_with_zero_context_vector():
    network, (ids, lengths) = build_network(HAN), build_inputs(LENGTHS)
    attention_mask = torch.arange(ids.shape[1]) < lengths[:, None]
    network.word_encoder.context.weight.data.zero_()
    torch.testing.assert_close(network.compute_word_attention(ids, lengths), attention_mask / lengths[:, None])


@pytest.mark.parametrize(("network_class", "settings"), VARIANTS)
def test_encode_is_independent_of_padding(network_class, settings):
    network, (ids, lengths) = build_network(network_class, **settings).double(), build_inputs(list(range(1, 71)))
    with torch.no_grad():
        unbatched = [
            compute_features(network, ids[row : row + 1, : row + 1], lengths[row : row + 1]) for row in range(70)
        ]
        torch.testing.assert_close(compute_features(network, ids, lengths), torch.cat(unbatched), atol=1e-5, rtol=1e-6)


@pytest.mark.parametrize(("network_class", "settings"), VARIANTS)
def test_backward_gives_every_parameter_finite_gradient(network_class, settings):
    network = build_network(network_class, **settings).train()
    features = compute_features(network, *build_inputs(LENGTHS))
    if network.document_encoder:
        features = network.document_encoder(features[None], torch.tensor([5]))
    features.square().sum().backward()
    for name, parameter in network.named_parameters():
        gradient = parameter.grad.to_dense()
        assert gradient.isfinite().all() and gradient.any(), name


def test_reformer_is_deterministic():
    network, inputs = build_network(Reformer, max_length=128), build_inputs([100, 3])
    assert compute_features(network, *inputs).equal(compute_features(network, *inputs))


def test_reformer_preserves_random_state():
    network, inputs = build_network(Reformer, max_length=128), build_inputs([100, 3])
    state = torch.get_rng_state()
    compute_features(network, *inputs)
    assert torch.get_rng_state().equal(state)


def test_vocabulary_limit_keeps_most_frequent_tokens():
    rows = [{"text": "甲甲甲乙", "label": "a"}, {"text": "丙丙丁", "label": "b"}]
    model = wenlei.train(rows, "textcnn", vocabulary=2, convolution="narrow", epochs=1)
    assert model.compute_logits(list("甲乙丙丁")).has_known_features.tolist() == [True, False, True, False]
    assert "pieces.onnx" in model.files
