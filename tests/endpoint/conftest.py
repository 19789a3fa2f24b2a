"""llama.cpp's and llama-cpp-python's own servers on loopback, serving a tiny model as GGUF.

`$LLAMA_PREFIX` names the conda environment that holds both. Without it, their tests are skipped.
"""

import json
import os
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import gguf
import httpx
import pytest

from reticent.lm.loading import open_checkpoint


def write_gguf(model, path):
    """A GPT-2 in float32, with its byte-level tokenizer."""
    config, tokenizer = model.network.config, model.tokenizer
    writer = gguf.GGUFWriter(path, "gpt2")
    writer.add_block_count(config.n_layer)
    writer.add_context_length(config.n_positions)
    writer.add_embedding_length(config.n_embd)
    writer.add_feed_forward_length(4 * config.n_embd)
    writer.add_head_count(config.n_head)
    writer.add_layer_norm_eps(config.layer_norm_epsilon)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    ids, special = range(len(tokenizer)), tokenizer.all_special_ids
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(ids)))
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in ids]
    )
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, config.n_layer)
    for name, weight in model.network.state_dict().items():
        stored = weight.T if ".c_" in name and weight.dim() == 2 else weight  # Conv1D
        writer.add_tensor(
            names.get_name(name, (".weight", ".bias")), stored.cpu().contiguous().numpy()
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def serving(kind, model, folder):
    if not (prefix := os.environ.get("LLAMA_PREFIX")):
        pytest.skip("LLAMA_PREFIX names no environment with llama.cpp and llama-cpp-python")
    write_gguf(model, folder / "tiny.gguf")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    context = model.network.config.n_positions
    program, *options = {
        "llama.cpp": f"llama-server --ctx-size {context} --threads 1",
        "llama-cpp-python": f"python -I -m llama_cpp.server --n_ctx {context} --n_threads 1 "
        "--n_threads_batch 1",
    }[kind].split()
    options += ["--model", folder / "tiny.gguf", "--host", "127.0.0.1", "--port", str(port)]
    url, log = f"http://127.0.0.1:{port}/v1", folder / "log"
    with log.open("w") as output:
        server = subprocess.Popen(
            [Path(prefix, "bin", program), *options], stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + 120
        while not _ready(url):
            assert server.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield url
    finally:
        server.kill()
        server.wait()


def _ready(url):
    try:
        body = {"prompt": "a", "max_tokens": 1}
        return httpx.post(f"{url}/completions", json=body, trust_env=False).is_success
    except httpx.TransportError:
        return False


@pytest.fixture
def serve(tmp_path):
    return lambda kind, model: serving(kind, model, tmp_path)


@pytest.fixture(scope="session")
def model(case):
    return open_checkpoint(case.adapter).load()
