"""SmolLM3-3B (HuggingFaceTB, Apache 2.0), downloaded and made ready for llama-server."""

import json
import shutil
import struct
import subprocess
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.request import urlopen

import gguf
import numpy as np

from rig import ROOT
from rig.servers import LLAMA_BIN

NAME = "HuggingFaceTB/SmolLM3-3B"
_FOLDER = ROOT / ".cache" / "smollm3"
_END_OF_A_REPLY = '{{- content.lstrip("\\n") + "<|im_end|>\\n" -}}'
_WITH_ITS_CALLS = """{{- content.lstrip("\\n") -}}
{%- for call in message.tool_calls or [] -%}
{{- '<tool_call>\\n{"name": "' + call.function.name + '", "arguments": ' -}}
{{- call.function.arguments | tojson + "}\\n</tool_call>" -}}
{%- endfor -%}
{{- "<|im_end|>\\n" -}}"""


def model_file() -> Path:
    """In four bits a weight, which is what its users run."""
    if not (path := _FOLDER / "q4_0.gguf").exists():
        _FOLDER.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=_FOLDER) as name:
            whole, small = Path(name, "f16.gguf"), Path(name, path.name)
            _convert(whole)
            command = [LLAMA_BIN / "llama-quantize", whole, small, "Q4_0"]
            subprocess.run(command, check=True, capture_output=True)
            small.rename(path)
    return path


def template() -> str:
    """Its own, which leaves earlier calls out of the prompt, amended to show them."""
    with _open("chat_template.jinja") as file:
        own = str(file.read().decode())
    assert _END_OF_A_REPLY in own, "the template has changed"
    own = own.replace(_END_OF_A_REPLY, _WITH_ITS_CALLS)
    return own.replace("{% generation %}", "").replace("{% endgeneration %}", "")


def _open(name: str) -> Any:
    return urlopen(f"https://huggingface.co/{NAME}/resolve/main/{name}", timeout=600)


def _json(name: str) -> Any:
    with _open(name) as file:
        return json.load(file)


def _convert(path: Path) -> None:
    config, tokenizer = _json("config.json"), _json("tokenizer.json")
    heads = {"q": config["num_attention_heads"], "k": config["num_key_value_heads"]}
    file = gguf.GGUFWriter(path, "smollm3", use_temp_file=True)
    file.add_context_length(config["max_position_embeddings"])
    file.add_block_count(config["num_hidden_layers"])
    file.add_embedding_length(config["hidden_size"])
    file.add_feed_forward_length(config["intermediate_size"])
    file.add_head_count(heads["q"])
    file.add_head_count_kv(heads["k"])
    file.add_layer_norm_rms_eps(config["rms_norm_eps"])
    file.add_rope_freq_base(config["rope_theta"])
    _add_tokenizer(file, tokenizer)
    file.add_bos_token_id(config["bos_token_id"])
    file.add_eos_token_id(config["eos_token_id"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.SMOLLM3, config["num_hidden_layers"])
    for name, weights in _weights(path.parent):
        # llama.cpp rotates neighbouring rows of a head, where the original rotates its two halves.
        if count := next((n for kind, n in heads.items() if f".{kind}_proj." in name), 0):
            halves = np.arange(len(weights)).reshape(count, 2, -1)
            weights = weights[halves.transpose(0, 2, 1).ravel()]
        own = names.get_name(name, try_suffixes=[".weight"])
        file.add_tensor(own, weights.astype(np.float16) if weights.ndim > 1 else weights)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


def _add_tokenizer(file: gguf.GGUFWriter, tokenizer: dict[str, Any]) -> None:
    kinds = gguf.TokenType
    known = {id: (text, kinds.NORMAL) for text, id in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        kind = kinds.CONTROL if added["special"] else kinds.USER_DEFINED
        known[added["id"]] = added["content"], kind
    texts, types = zip(*(known[id] for id in range(len(known))), strict=True)
    file.add_tokenizer_model("gpt2")
    file.add_tokenizer_pre("llama-bpe")
    file.add_token_list(texts)
    file.add_token_types(types)
    file.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    file.add_add_bos_token(False)


def _weights(folder: Path) -> Iterator[tuple[str, Any]]:
    """A safetensors file is the length of a JSON index, that index, and then the numbers."""
    for shard in sorted({*_json("model.safetensors.index.json")["weight_map"].values()}):
        with _open(shard) as source, (folder / shard).open("w+b") as copy:
            shutil.copyfileobj(source, copy)
            copy.seek(0)
            (length,) = struct.unpack("<Q", copy.read(8))
            index = json.loads(copy.read(length))
        data = np.memmap(folder / shard, np.uint8, "r", offset=8 + length)
        for name, tensor in index.items():
            if name != "__metadata__":  # A bfloat16 is the upper half of a float32.
                upper = data[slice(*tensor["data_offsets"])].view(np.uint16).astype(np.uint32)
                yield name, (upper << 16).view(np.float32).reshape(tensor["shape"])
        (folder / shard).unlink()
