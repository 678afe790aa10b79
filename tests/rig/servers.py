"""The real llama-server and Ollama, with a toy model that has a real tokenizer."""

import json
import subprocess
from contextlib import contextmanager, suppress
from functools import cache
from urllib.request import urlopen

import httpx

from rig import ROOT
from rig.caller import get
from rig.proxy import bare_environment, free_port, wait_for

LLAMA_BIN, OLLAMA_BIN = (ROOT / ".cache" / name / "bin" for name in ("llama.cpp", "ollama"))

_TOKENIZER = (
    "https://huggingface.co/HuggingFaceTB/SmolLM2-135M-Instruct/resolve/main/tokenizer.json"
)
_WIDTH = 32
_JINJA = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content or '' }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n"
)
STRICT_TEMPLATE = """
{%- set spoken = namespace(turns=0, calls=0) %}
{%- for m in messages if m.role != "system" %}
  {%- if m.role == "tool" %}
    {%- if spoken.calls == 0 %}{{ raise_exception("A result follows no call.") }}{% endif %}
    {%- set spoken.calls = spoken.calls - 1 %}
  {%- elif m.tool_calls %}
    {%- set spoken.calls = m.tool_calls | length %}
  {%- elif (m.role == "user") != (spoken.turns % 2 == 0) %}
    {{- raise_exception("Roles must alternate.") }}
  {%- else %}
    {%- set spoken.turns = spoken.turns + 1 %}
  {%- endif %}
<|im_start|>{{ m.role }}
{{ m.content or "" }}{% for call in m.tool_calls or [] %}{{ call.function.name }}
{{ call.function.arguments | tojson }}{% endfor %}<|im_end|>
{%- endfor %}
<|im_start|>assistant
"""
"""As for Mistral's models: leaving tool steps aside, the user and the model take turns."""
_GO_TEMPLATE = (
    "{{ if .Tools }}{{ .Tools }}{{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}\n"
    "{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"
)


@cache
def _tokenizer():
    with urlopen(_TOKENIZER, timeout=300) as reply:
        return json.load(reply)


def write_model(path, *, endless=False):
    """Its one layer is all zeros, so each token depends on the last alone: "Fine", then the end."""
    import gguf
    import numpy as np

    tokenizer = _tokenizer()
    ids, control = tokenizer["model"]["vocab"], {t["content"] for t in tokenizer["added_tokens"]}
    tokens, end, word = sorted(ids, key=ids.get), ids["<|im_end|>"], ids["Fine"]
    file = gguf.GGUFWriter(path, "llama")
    sizes = {"context_length": 2**17, "block_count": 1, "attention.head_count": 1}
    sizes |= {"attention.head_count_kv": 1, "vocab_size": len(tokens)}
    for name in ("embedding_length", "feed_forward_length", "rope.dimension_count"):
        sizes[name] = _WIDTH
    for name, size in sizes.items():
        file.add_uint32(f"llama.{name}", size)
    file.add_layer_norm_rms_eps(1e-6)
    file.add_tokenizer_model("gpt2")
    file.add_tokenizer_pre("smollm")
    file.add_token_list(tokens)
    file.add_token_types(
        [gguf.TokenType.CONTROL if t in control else gguf.TokenType.NORMAL for t in tokens]
    )
    file.add_token_merges(
        [m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]]
    )
    file.add_file_type(gguf.LlamaFileType.ALL_F32)
    file.add_bos_token_id(ids["<|im_start|>"])
    file.add_eos_token_id(end)
    file.add_add_bos_token(False)
    file.add_chat_template(_JINJA)

    states = np.eye(_WIDTH, dtype="f")[[int(id == word) for id in range(len(tokens))]]
    scores = np.zeros_like(states)
    scores[word, 0] = scores[word if endless else end, 1] = 30
    tensors = {"token_embd": states, "output": scores}
    tensors |= dict.fromkeys(
        ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"], np.ones(_WIDTH, "f")
    )
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        tensors[f"blk.0.{name}"] = np.zeros((_WIDTH, _WIDTH), "f")
    for name, tensor in tensors.items():
        file.add_tensor(f"{name}.weight", tensor)
    file.write_header_to_file(), file.write_kv_data_to_file(), file.write_tensors_to_file()
    file.close()
    return path


@contextmanager
def llama_server(model, window, port=None, template=None, threads=1):
    port = port or free_port()
    options = f"-c {window} --parallel 1 -t {threads} --offline --host 127.0.0.1 --port {port}"
    command = [LLAMA_BIN / "llama-server", "-m", model, *options.split()]
    command += ["--jinja", "--chat-template", template] if template else []
    with _serving(command, bare_environment(model.parent), port, "/health") as url:
        yield url


@contextmanager
def ollama(model, window, home):
    """Serves the model as `toy`."""
    port = free_port()
    settings = {"HOST": f"127.0.0.1:{port}", "NO_CLOUD": "1", "CONTEXT_LENGTH": str(window)}
    environment = bare_environment(home, **{f"OLLAMA_{k}": v for k, v in settings.items()})
    (home / "Modelfile").write_text(
        f'FROM {model}\nTEMPLATE """{_GO_TEMPLATE}"""\nPARAMETER num_thread 1\n'
    )
    with _serving([OLLAMA_BIN / "ollama", "serve"], environment, port, "/") as url:
        create = [OLLAMA_BIN / "ollama", "create", "toy", "-f", home / "Modelfile"]
        subprocess.run(create, env=environment, check=True, capture_output=True)
        yield url


@contextmanager
def _serving(command, environment, port, health):
    url = f"http://127.0.0.1:{port}"

    def ready():
        assert process.poll() is None, "the server did not start"
        with suppress(httpx.TransportError):
            return get(url + health).is_success

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=environment, **quiet) as process:
        try:
            wait_for(ready, 60)
            yield url
        finally:
            process.terminate()
