"""Finds the model to start from, and refuses an unfit one before its weights are fetched."""

import json
from pathlib import Path

from titancheck.errors import UsageError
from titancheck.files import read_text
from titancheck.worker.sft.architecture import MODELS, shape_of


def locate_model(name: str) -> Path:
    folder = Path(name)
    if folder.is_absolute():
        if not (folder / "config.json").is_file():
            raise UsageError(f"{folder} has no config.json. Give a Hugging Face folder or a model's name.")
        stack_model(folder)
        return folder
    stack_model(_download(name, ["config.json"]))
    return _download(name, ["*.json", "*.jinja", "*.txt", "*.model", "*.safetensors"])


def stack_model(folder: Path) -> str:
    """The stack's name for the architecture in `folder`."""
    path = folder / "config.json"
    try:
        return shape_of({**json.loads(read_text(path))})[0]
    except (json.JSONDecodeError, TypeError) as error:
        raise UsageError(f"{path} is not a model's config: {error}. Download it again.") from None
    except ValueError as why:
        kinds = " or ".join(MODELS)
        raise UsageError(f"cannot fine-tune {folder}: {why}. Use a plain dense {kinds} model.") from None


def _download(name: str, patterns: list[str]) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns=["*/*"]))
    except Exception as error:  # the hub's client has many kinds, and its transport more
        cause = str(error).strip().partition("\n")[0]
        raise UsageError(
            f"the model '{name}' is not a folder, and cannot be downloaded: {cause} "
            "Check the name, or download it elsewhere and give the folder."
        ) from None
