"""titancheck serve MODEL_DIR"""

import argparse
import os
import socket
from pathlib import Path

from titancheck.errors import ExitCode, UsageError
from titancheck.sft import extra

HOST = "127.0.0.1"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model_dir", metavar="MODEL_DIR", type=Path, help="a complete Hugging Face folder")
    parser.add_argument(
        "--port", type=int, default=8000, help="on 127.0.0.1; 0 takes a free one (default: 8000)"
    )
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda:0, npu:0, ... (default: auto)")
    parser.add_argument(
        "--served-model-name", metavar="NAME", help="answer to this name only (default: to any name)"
    )
    parser.add_argument(
        "--max-request-bytes",
        type=int,
        default=2**20,
        metavar="N",
        help="the largest request (default: 1 MiB)",
    )


def main(args: argparse.Namespace) -> int:
    folder = args.model_dir.expanduser().resolve()
    if not (folder / "config.json").is_file():
        raise UsageError(
            f"{args.model_dir} has no config.json. Give a Hugging Face folder, as OUT/export/model."
        )
    if args.max_request_bytes < 1:
        raise UsageError(f"--max-request-bytes is {args.max_request_bytes}. It must be 1 or more.")
    extra.require(extra.SERVING)
    if args.device == "cpu":
        os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"  # a torch-npu without CANN would break the import
    with _listen(args.port) as listener:
        import uvicorn

        from titancheck.sft.server.app import create_app
        from titancheck.sft.server.engine import TransformersEngine

        name = args.served_model_name or folder.name
        engine = TransformersEngine(folder, args.device)
        app = create_app(engine, name, not args.served_model_name, args.max_request_bytes)
        print(f"serving {name} at http://{HOST}:{listener.getsockname()[1]}/v1", flush=True)
        uvicorn.Server(uvicorn.Config(app, timeout_graceful_shutdown=2, ws="none")).run([listener])
    return ExitCode.PASSED


def _listen(port: int) -> socket.socket:
    """Before the model loads, so that a taken port is reported at once. Early clients wait in the backlog."""
    if not 0 <= port < 2**16:
        raise UsageError(f"--port is {port}. It must be from 0 to 65535.")
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise UsageError(f"cannot listen on {HOST}:{port}: {cause}. Choose another --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # else each reply waits 40 ms for an ACK
    return listener
