"""The child process that prepares one model and serves it on a Unix socket.

It reads its configuration as one JSON line. It writes JSON lines: any number of `progress`, and
then `window_tokens` once it serves, or `error`.
"""

import json
import os
import sys
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import psutil
import xllamacpp

from rota.agent.local.cache import get_gguf_files
from rota.agent.local.metadata import read_metadata
from rota.agent.local.progress import Progress
from rota.agent.local.resources import require_resources
from rota.common.errors import ExecutionError

TEMPERATURE = 0.2  # at llama.cpp's default of 0.8, a small model hallucinates more


def main() -> None:
    output = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # library output on stdout must not corrupt the protocol

    def send_message(**message: object) -> None:
        print(json.dumps(message), file=output, flush=True)

    def report_progress(progress: Progress) -> None:
        send_message(progress=asdict(progress))

    config = json.loads(sys.stdin.readline())
    try:
        paths = get_gguf_files(config["source"], Path(config["cache_directory"]), report_progress)
        require_resources(sum(path.stat().st_size for path in paths), 0, paths[0].parent)
        report_progress(Progress("load", f"Loading {config['source']}"))
        parameters = _build_parameters(paths[0], config)
    except (ExecutionError, OSError) as error:
        return send_message(error=str(error))
    _server = xllamacpp.Server(parameters)  # runs on its own threads until garbage-collected
    send_message(window_tokens=parameters.n_ctx)
    sys.stdin.read()


def _build_parameters(path: Path, config: Mapping[str, Any]) -> Any:
    metadata = read_metadata(path)
    architecture = metadata.get("general.architecture")
    max_tokens = config["max_window_tokens"]

    parameters = xllamacpp.CommonParams()
    parameters.model.path = str(path)
    parameters.hostnames = [config["socket_path"]]
    parameters.api_keys = [config["api_key"]]
    parameters.ui = parameters.endpoint_slots = parameters.warmup = parameters.fit_params = False
    parameters.verbosity = 1  # errors only
    parameters.n_ctx = min(metadata.get(f"{architecture}.context_length", max_tokens), max_tokens)
    parameters.cache_ram_mib = 0  # the default keeps up to 8 GiB of earlier prompts
    # The weights are repacked for the CPU, so a memory map would be a second copy.
    parameters.load_mode = xllamacpp.llama_load_mode.LLAMA_LOAD_MODE_NONE
    thread_count = min(psutil.cpu_count(logical=False) or 1, os.process_cpu_count() or 1)
    parameters.cpuparams.n_threads = parameters.cpuparams_batch.n_threads = thread_count
    parameters.sampling.temp = TEMPERATURE
    parameters.enable_reasoning = 0  # on a CPU, reasoning takes minutes for each reply

    # SmolLM3's own template drops past tool calls, and SmolLM2's has no tools.
    template = metadata.get("tokenizer.chat_template", "")
    if "<|im_start|>" in template and "tool_calls" not in template:
        variables = f"{{%- set is_smollm3 = {json.dumps(architecture == 'smollm3')} -%}}"
        parameters.chat_template = variables + Path(__file__).with_name("chatml.jinja").read_text()
    return parameters


if __name__ == "__main__":
    main()
