"""A synthetic Llama model in the hub's format, which gives one fixed reply on the real engine."""

import json

import numpy as np
from gguf.vocab import bytes_to_unicode

HIDDEN_SIZE = 64
CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def build_model_files(reply="Hello.", *, intermediate_size=64, **config_overrides):
    """Return the files, by name, of a synthetic Llama model that always generates `reply`.

    Each unit of `intermediate_size` adds 384 bytes, and `config_overrides` replace keys of
    config.json. The layer's weights are zero, so the next token depends only on the previous one.
    `reply` is one token, which follows any other token and precedes the end-of-turn token.
    """
    vocabulary = {character: byte for byte, character in bytes_to_unicode().items()} | {"zz": 256}
    start_id, end_id, reply_id, vocabulary_size = range(257, 261)
    embeddings, output = np.zeros((2, vocabulary_size, HIDDEN_SIZE))
    embeddings[:, 0] = 1
    embeddings[reply_id, :2] = 0, 1
    output[reply_id, 0] = output[end_id, 1] = 10
    layer, norm = "model.layers.0", np.ones(HIDDEN_SIZE)
    feed_forward = np.zeros((intermediate_size, HIDDEN_SIZE))
    tensors = {
        "model.embed_tokens": embeddings,
        "lm_head": output,
        "model.norm": norm,
        f"{layer}.input_layernorm": norm,
        f"{layer}.post_attention_layernorm": norm,
        f"{layer}.mlp.gate_proj": feed_forward,
        f"{layer}.mlp.up_proj": feed_forward,
        f"{layer}.mlp.down_proj": feed_forward.T,
        **{f"{layer}.self_attn.{x}_proj": np.zeros((HIDDEN_SIZE, HIDDEN_SIZE)) for x in "qkvo"},
    }
    config = {
        "model_type": "llama",
        "hidden_size": HIDDEN_SIZE,
        "intermediate_size": intermediate_size,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "max_position_embeddings": 8192,
        "rms_norm_eps": 1e-5,
        "vocab_size": vocabulary_size,
        "bos_token_id": start_id,
        "eos_token_id": end_id,
    }
    tokenizer = {
        "pre_tokenizer": {"pretokenizers": [{"type": "Digits"}, {"type": "ByteLevel"}]},
        "model": {"vocab": vocabulary, "merges": ["z z"]},
        "added_tokens": [
            {"id": start_id, "content": "<|im_start|>", "special": True},
            {"id": end_id, "content": "<|im_end|>", "special": True},
            {"id": reply_id, "content": reply, "special": False},
        ],
    }
    return {
        "config.json": json.dumps(config | config_overrides).encode(),
        "tokenizer.json": json.dumps(tokenizer).encode(),
        "tokenizer_config.json": json.dumps({"chat_template": CHAT_TEMPLATE}).encode(),
        "model.safetensors": _encode_safetensors(tensors),
    }


def _encode_safetensors(tensors):
    header, body = {}, b""
    for name, weights in tensors.items():
        data = weights.astype("<f2").tobytes()
        offsets = [len(body), len(body) + len(data)]
        header[f"{name}.weight"] = {"dtype": "F16", "shape": weights.shape, "data_offsets": offsets}
        body += data
    encoded_header = json.dumps(header).encode()
    return len(encoded_header).to_bytes(8, "little") + encoded_header + body
