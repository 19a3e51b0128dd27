"""Tiny encoders with random weights, saved as Hugging Face checkpoints."""

import json
import string

import samples
import tokenizers
import torch
import transformers

MODEL_TYPES = ["bert", "roberta", "albert", "distilbert", "ernie", "electra", "modernbert", "xlnet", "longformer"]
_SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def create_tiny_encoder(
    directory, model_type="bert", *, texts=(), layers=2, width=32, positions=64, **config_overrides
):
    """Save an encoder whose vocabulary has lowercase ASCII and the Chinese of ``samples`` and ``texts``."""
    corpus = "".join([samples.get_chinese_characters(), *texts, "。"])
    chinese_characters = sorted({character for character in corpus if character >= "\u3000"})
    characters = string.ascii_lowercase + string.digits
    vocabulary = [
        *_SPECIAL_TOKENS,
        *string.punctuation,
        *characters,
        *(f"##{character}" for character in characters),
        *chinese_characters,
    ]
    tokenizer = transformers.BertTokenizer(
        {token: token_id for token_id, token in enumerate(vocabulary)}, do_lower_case=False
    )
    config_values = {"vocab_size": len(vocabulary), "pad_token_id": 0, "initializer_range": 0.1}
    if model_type == "xlnet":
        from tokenizers.processors import TemplateProcessing

        templates = {"single": "$A [SEP] [CLS]:2", "pair": "$A [SEP] $B:1 [SEP]:1 [CLS]:2"}
        backend = tokenizer.backend_tokenizer
        backend.post_processor = TemplateProcessing(**templates, special_tokens=[("[CLS]", 2), ("[SEP]", 3)])
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, unk_token="[UNK]")
        config_values |= {"d_model": width, "n_layer": layers, "n_head": 2, "d_inner": 2 * width}
    else:
        config_values |= {"hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": 2}
        config_values |= {"hidden_dim" if model_type == "distilbert" else "intermediate_size": 2 * width}
        config_values |= {"max_position_embeddings": positions}
    config_values |= {
        "albert": {"embedding_size": width // 2},
        "electra": {"embedding_size": width // 2},
        "longformer": {"attention_window": 8},
        "modernbert": {
            "cls_token_id": 2,
            "bos_token_id": 2,
            "sep_token_id": 3,
            "eos_token_id": 3,
            "local_attention": 8,
        },
    }.get(model_type, {})
    config_values |= config_overrides
    with torch.random.fork_rng():
        torch.manual_seed(0)
        transformers.AutoModel.from_config(
            transformers.AutoConfig.for_model(model_type, **config_values)
        ).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return str(directory)


def create_tiny_decoder(directory, model_type):
    """Its byte-level tokenizer adds no special tokens, and has no padding or unknown token."""
    backend = tokenizers.ByteLevelBPETokenizer()
    corpus = samples.get_column(samples.generate_single_label_rows(30, "en"))
    backend.train_from_iterator(corpus, vocab_size=400, special_tokens=["<|endoftext|>"], show_progress=False)
    tokenizer = transformers.GPT2Tokenizer(
        vocab=backend.get_vocab(),
        merges=[tuple(pair) for pair in json.loads(backend.to_str())["model"]["merges"]],
        unk_token=None,
    )
    config_values = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 64}
    config_values |= {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 0, "initializer_range": 0.1}
    if model_type != "gpt2":
        config_values |= {"num_key_value_heads": 1, "intermediate_size": 64, "head_dim": 16}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(model_type, **config_values)
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return str(directory)


def write_sentence_config(directory, pooling_config, **prompt_config):
    """Add the files of a sentence-transformers checkpoint."""
    modules = [("", "Transformer"), ("1_Pooling", "Pooling")]
    contents = {
        "modules.json": [{"path": path, "type": f"sentence_transformers.models.{name}"} for path, name in modules],
        "1_Pooling/config.json": {"word_embedding_dimension": 32, "include_prompt": True} | pooling_config,
        "config_sentence_transformers.json": prompt_config,
    }
    (directory / "1_Pooling").mkdir()
    for filename, content in contents.items():
        (directory / filename).write_text(json.dumps(content))
