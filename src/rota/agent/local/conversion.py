"""Converts safetensors weights to a quantized GGUF file.

llama.cpp's own converter needs PyTorch, which is larger than the rest of Rota's dependencies.
"""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Quantization
from numpy.typing import NDArray

from rota.common.errors import ExecutionError

ARCHITECTURES = {"llama": gguf.MODEL_ARCH.LLAMA, "smollm3": gguf.MODEL_ARCH.SMOLLM3}
MAX_8_BIT_SOURCE_BYTES = 2 * 10**9  # a smaller model loses too much accuracy at 4 bits
CHUNK_ROW_COUNT = 4_096
_DTYPES = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}
_LLAMA_3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# llama.cpp's name for each sequence of pre-tokenizer steps
_PRE_TOKENIZERS: dict[tuple[str, ...], str] = {
    ("Digits", "ByteLevel"): "smollm",
    (_LLAMA_3_PATTERN, "ByteLevel"): "llama-bpe",
}


@dataclass(frozen=True)
class _Tensor:
    name: str
    path: Path
    offset: int
    dtype: str
    shape: list[int]

    def read_rows(self, row_count: int) -> Iterator[NDArray[np.float32]]:
        """Yield `row_count` rows at a time. A bfloat16 is the high half of a float32."""
        total_rows, column_count = math.prod(self.shape[:-1]), self.shape[-1]
        with self.path.open("rb") as file:
            file.seek(self.offset)
            for start in range(0, total_rows, row_count):
                value_count = min(row_count, total_rows - start) * column_count
                values = np.fromfile(file, _DTYPES[self.dtype], value_count)
                if self.dtype == "BF16":
                    values = (values.astype("<u4") << 16).view("<f4")
                yield values.astype(np.float32, copy=False).reshape(-1, column_count)


def estimate_output_bytes(source_bytes: int) -> int:
    """Return the approximate GGUF size for `source_bytes` of 16-bit weights."""
    return round(source_bytes * (0.55 if source_bytes <= MAX_8_BIT_SOURCE_BYTES else 0.31))


class Converter:
    """Converts the safetensors model in `directory` to GGUF.

    The constructor reads only the configuration, so it raises ExecutionError for an unsupported
    model before the weights are downloaded.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._config = config = self._read_json("config.json")
        if (model_type := config.get("model_type")) not in ARCHITECTURES:
            raise _create_unsupported_error(f"its model_type is {model_type!r}")
        self._rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
        if self._rope and self._rope.get("rope_type") != "default":
            raise _create_unsupported_error("it uses RoPE scaling")
        if config.get("quantization_config"):
            raise _create_unsupported_error("its weights are already quantized")

        self._tokenizer = self._read_json("tokenizer.json")
        steps = (self._tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", [])
        signature = tuple(step.get("pattern", {}).get("Regex", step["type"]) for step in steps)
        if signature not in _PRE_TOKENIZERS:
            raise _create_unsupported_error("its tokenizer is neither SmolLM's nor Llama 3's")
        self._pre_tokenizer = _PRE_TOKENIZERS[signature]

        self._tokenizer_config = self._read_json("tokenizer_config.json")
        template_path = directory / "chat_template.jinja"
        self._chat_template = (
            template_path.read_text()
            if template_path.exists()
            else self._tokenizer_config.get("chat_template")
        )
        if not self._chat_template:
            raise ExecutionError("It has no chat template. Choose an instruction-tuned model.")

    def write_gguf(
        self, shard_paths: Sequence[Path], output_path: Path, on_progress: Callable[[int], None]
    ) -> None:
        """Convert `shard_paths` one tensor at a time. `on_progress` receives the bytes read."""
        config = self._config
        tensors = [tensor for path in shard_paths for tensor in _list_tensors(path)]
        is_small = sum(path.stat().st_size for path in shard_paths) <= MAX_8_BIT_SOURCE_BYTES
        names = gguf.get_tensor_name_map(
            ARCHITECTURES[config["model_type"]], config["num_hidden_layers"]
        )
        writer = gguf.GGUFWriter(output_path, config["model_type"])
        self._add_hyperparameters(writer)
        self._add_tokenizer(writer)
        for tensor in tensors:
            name = names.get_name(tensor.name, try_suffixes=(".weight", ".bias"))
            if not name or tensor.dtype not in _DTYPES:
                raise _create_unsupported_error(f"it has the {tensor.dtype} tensor {tensor.name}")
            quantization = _choose_quantization(tensor, is_small=is_small)
            byte_count = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, quantization))
            writer.add_tensor_info(name, tensor.shape, np.dtype("f4"), byte_count, quantization)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()

        read_bytes = 0
        for tensor in tensors:
            quantization = _choose_quantization(tensor, is_small=is_small)
            chunks = [gguf.quantize(rows, quantization) for rows in self._read_weights(tensor)]
            writer.write_tensor_data(np.concatenate(chunks))
            read_bytes += math.prod(tensor.shape) * np.dtype(_DTYPES[tensor.dtype]).itemsize
            on_progress(read_bytes)
        writer.close()

    def _read_json(self, filename: str) -> Any:
        try:
            return json.loads((self._directory / filename).read_bytes())
        except FileNotFoundError:
            raise _create_unsupported_error(f"it has no {filename}") from None

    @property
    def _head_size(self) -> int:
        config = self._config
        return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])

    def _read_weights(self, tensor: _Tensor) -> Iterator[NDArray[np.float32]]:
        """Yield `tensor` in chunks of rows, with query and key heads interleaved for llama.cpp."""
        if tensor.name.split(".")[-2] not in ("q_proj", "k_proj"):
            yield from tensor.read_rows(CHUNK_ROW_COUNT)
            return
        [weights] = tensor.read_rows(tensor.shape[0])
        heads = weights.reshape(-1, 2, self._head_size // 2, *tensor.shape[1:])
        yield heads.swapaxes(1, 2).reshape(weights.shape)

    def _add_hyperparameters(self, writer: gguf.GGUFWriter) -> None:
        config = self._config
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_head_count(config["num_attention_heads"])
        writer.add_head_count_kv(config.get("num_key_value_heads", config["num_attention_heads"]))
        writer.add_key_length(self._head_size)
        writer.add_value_length(self._head_size)
        writer.add_rope_dimension_count(self._head_size)
        writer.add_rope_freq_base((config | self._rope).get("rope_theta", 10_000))
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    def _add_tokenizer(self, writer: gguf.GGUFWriter) -> None:
        model, added_tokens = self._tokenizer["model"], self._tokenizer["added_tokens"]
        vocabulary_size = self._config["vocab_size"]
        tokens = [f"[PAD{index}]" for index in range(vocabulary_size)]
        types = [gguf.TokenType.UNUSED] * vocabulary_size
        for token, index in model["vocab"].items():
            tokens[index], types[index] = token, gguf.TokenType.NORMAL
        for added in added_tokens:
            token_type = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
            tokens[added["id"]], types[added["id"]] = added["content"], token_type
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(self._pre_tokenizer)
        writer.add_token_list(tokens)
        writer.add_token_types([int(token_type) for token_type in types])
        writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in model["merges"]])
        for key, add_token_id in (
            ("bos_token_id", writer.add_bos_token_id),
            ("eos_token_id", writer.add_eos_token_id),
        ):
            if (token_ids := self._config.get(key)) is not None:
                add_token_id(token_ids[-1] if isinstance(token_ids, list) else token_ids)
        writer.add_add_bos_token(False)  # the chat template adds it, if the model expects it
        writer.add_chat_template(self._chat_template)


def _list_tensors(path: Path) -> Iterator[_Tensor]:
    with path.open("rb") as file:
        header_bytes = int.from_bytes(file.read(8), "little")
        if not 0 < header_bytes < path.stat().st_size:
            raise ExecutionError(f"{path} is not a safetensors file.")
        header = json.loads(file.read(header_bytes))
    for name, entry in header.items():
        if name != "__metadata__":
            offset = 8 + header_bytes + entry["data_offsets"][0]
            yield _Tensor(name, path, offset, entry["dtype"], entry["shape"])


def _choose_quantization(tensor: _Tensor, *, is_small: bool) -> Quantization:
    if len(tensor.shape) == 1:
        return Quantization.F32
    is_embedding = tensor.name.endswith(("embed_tokens.weight", "lm_head.weight"))
    return Quantization.Q8_0 if is_small or is_embedding else Quantization.Q4_0


def _create_unsupported_error(reason: str) -> ExecutionError:
    return ExecutionError(
        f"Rota cannot convert its safetensors weights, because {reason}. It converts the model "
        f"types {' and '.join(ARCHITECTURES)}. Use a GGUF repository or file of this model."
    )
