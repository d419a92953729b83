"""The tokenizer and the data: stand-ins for test assets that are absent, and the tokenizer's size."""

import os
from pathlib import Path

from ...checkout import root_of
from ..find import find, optional
from .settings import Settings

TOKENIZER = "model.hf_assets_path"
_TEST_TOKENIZERS = Path("tests/assets/tokenizer")
_TEST_DATA = Path("tests/assets/c4_test")


class Assets:
    """Configs name files of the trainer's repository, which no wheel holds and some checkouts lack."""

    def __init__(self, settings: Settings, stand_ins: str) -> None:
        self._settings, self._stand_ins = settings, Path(stand_ins)
        self._root = root_of(Path.cwd())
        self.looked_for: dict[str, bool] = {}
        self.notes: list[str] = []

    def supply(self) -> None:
        settings = self._settings
        if TOKENIZER in settings:
            path = self._anchor(TOKENIZER, settings[TOKENIZER], "tokenizer.json")
            # In some checkouts that folder holds only other tokenizers' folders.
            if path.is_relative_to(_TEST_TOKENIZERS) and not self._exists(path / "tokenizer.json"):
                self._stand_in(TOKENIZER, path, "tokenizer")
        for section in ("training", "validation") if settings.get("validation.enable") else ("training",):
            key = f"{section}.dataset_path"
            if key not in settings:
                continue
            if section == "validation" and not settings[key]:  # its default is a download
                settings.update({"validation.dataset": "c4_test"})
            if settings[key] or settings.get(f"{section}.dataset") == "c4_test":
                path = self._anchor(key, settings[key] or _TEST_DATA)
                if path.parts[-3:] == _TEST_DATA.parts and not self._exists(path / "data.json"):
                    self._stand_in(key, path, "corpus")

    def _anchor(self, key: str, given: str | Path, holding: str = "") -> Path:
        """From a subfolder, a relative path that leads nowhere is taken from the checkout's root."""
        path = Path(given)
        if self._root and not self._exists(path) and self._exists(self._root / path / holding):
            path = self._root / path
            self._settings.update({key: str(path)})
        return path

    def _stand_in(self, key: str, absent: Path, name: str) -> None:
        if self._stand_ins.name:
            self._settings.update({key: str(self._stand_ins / name)})
            if self._root:  # outside a checkout, nobody expects the real one
                self.notes.append(f"a generated {name} stands in for {absent}, which this checkout lacks")

    def _exists(self, path: Path) -> bool:
        return self.looked_for.setdefault(str(path.absolute()), os.path.exists(path))  # noqa: PTH110 (never raises)


def vocabulary(settings: Settings) -> int:
    """One more than the tokenizer's largest id; 0 if it does not load, which preflight or the run reports."""
    path = settings[TOKENIZER]
    try:
        if build := optional("tokenizer.build", on=settings.config):
            tokenizer = build(tokenizer_path=path)
        else:
            tokenizer = find("the tokenizer", "torchtitan.components.tokenizer:HuggingFaceTokenizer")(path)
        return int(max(tokenizer.get_vocab().values())) + 1
    except Exception:
        return 0
