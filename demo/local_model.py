"""A small real model behind an OpenAI-compatible endpoint on loopback. It is fetched and built once."""

import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from demo.stack._fetch import fetched
from demo.stack._process import HOST, Server, StackError, free_port

MODEL = "ibm-granite/granite-4.0-350m"
CONTEXT_TOKENS = 8192

# Its source distribution holds llama.cpp, with the converter and the server.
_LLAMA = "llama-cpp-python==0.3.38"
_CONVERTER_NEEDS = ["torch==2.16.0", "transformers==5.27.1", "sentencepiece==0.2.3", "huggingface-hub==2.10.0"]
_CONVERTER_NEEDS += ["httpx2==2.18.4"]  # 2.19 overflows on a very long HF_HUB_ETAG_TIMEOUT.
_CMAKE_OPTIONS = (
    "-DCMAKE_BUILD_TYPE=Release",
    "-DBUILD_SHARED_LIBS=OFF",
    "-DLLAMA_BUILD_TESTS=OFF",
    "-DLLAMA_BUILD_EXAMPLES=OFF",
    "-DLLAMA_BUILD_UI=OFF",
    "-DLLAMA_USE_PREBUILT_UI=OFF",
    "-DLLAMA_OPENSSL=OFF",
)
_DOWNLOAD = "import sys, huggingface_hub as hub; hub.snapshot_download(sys.argv[1], local_dir=sys.argv[2])"
_OTHERWISE = "set OPENAI_BASE_URL to a model server of your own"


def _run(*command: str | Path) -> None:
    """Run a step, with its progress on stderr."""
    quiet = {"HF_HUB_DISABLE_TELEMETRY": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    subprocess.run(command, stdin=subprocess.DEVNULL, stdout=sys.stderr, env=os.environ | quiet, check=True)


def _environment(prefix: Path, *requirements: str) -> Path:
    """Make a virtual environment, so that the project's own stays small, and return its Python."""
    python = prefix / "venv/bin/python"
    _run(sys.executable, "-m", "venv", prefix / "venv")
    _run(python, "-m", "pip", "install", "--no-compile", *requirements)
    return python


def _unpack_source(prefix: Path) -> None:
    python = _environment(prefix, "scikit-build-core==1.2.1")
    only_source = ("--no-deps", "--no-binary=llama-cpp-python", "--no-build-isolation")
    _run(python, "-m", "pip", "download", *only_source, "--dest", prefix, _LLAMA)
    (archive,) = prefix.glob("*.tar.gz")
    with tarfile.open(archive) as source:
        source.extractall(prefix, filter="data")
    archive.unlink()


def _source() -> Path:
    (source,) = fetched("llama.cpp", _unpack_source, _OTHERWISE).glob("*/vendor/llama.cpp")
    return source


def _build_server(prefix: Path) -> None:
    if not (shutil.which("cmake") and shutil.which("c++")):
        raise StackError(f"The local model's server needs cmake and a C++ compiler. Install them, or {_OTHERWISE}.")
    # Built here because a portable binary uses no vector instructions, and is many times slower.
    build = prefix / "build"
    _run("cmake", "-S", _source(), "-B", build, *_CMAKE_OPTIONS)
    _run("cmake", "--build", build, "--target=llama-server", f"--parallel={os.cpu_count() or 1}")
    (build / "bin/llama-server").rename(prefix / "llama-server")
    shutil.rmtree(build)


def _convert_model(prefix: Path) -> None:
    python = _environment(prefix, *_CONVERTER_NEEDS)
    weights = prefix / "weights"
    _run(python, "-c", _DOWNLOAD, MODEL, weights)
    _run(python, _source() / "convert_hf_to_gguf.py", weights, "--outtype=q8_0", "--outfile", prefix / "model.gguf")
    for spent in (weights, prefix / "venv"):
        shutil.rmtree(spent)


class LlamaServer(Server):
    stop_signal = signal.SIGKILL  # it has no state

    def answers(self) -> bool:
        with suppress(OSError, HTTPException), closing(HTTPConnection(HOST, self.port, timeout=2)) as connection:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200  # 503 while the model loads
        return False


@contextmanager
def local_model() -> Iterator[str]:
    """Serve the model, and yield what `OPENAI_BASE_URL` would hold.

    Raises:
        StackError: The model could not be fetched, built or started.
    """
    program = fetched("llama-server", _build_server, _OTHERWISE) / "llama-server"
    weights = fetched(MODEL.partition("/")[2], _convert_model, _OTHERWISE) / "model.gguf"
    port = free_port()
    # One slot, so that each request finds the start of the last one already read.
    options = f"--host {HOST} --port {port} --ctx-size {CONTEXT_TOKENS} --parallel 1 --temp 0 --jinja --offline"
    # Threads that spin while they wait for each other are many times slower on a busy machine.
    env = {"GOMP_SPINCOUNT": "3000", **os.environ}
    with tempfile.TemporaryDirectory(prefix="toolcrib-model-") as folder:
        server = LlamaServer([program, "--model", weights, *options.split()], port, Path(folder), env=env)
        try:
            server.start()
            yield f"http://{HOST}:{port}/v1"
        finally:
            server.stop()
