import importlib
import subprocess
import zipfile
from pathlib import Path

import pytest


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "scripts")
    module = importlib.import_module("fetch")
    monkeypatch.setattr(module, "THIRD_PARTY", tmp_path / "third party")
    monkeypatch.setenv("TORCHTITAN_URL", str(tmp_path / "origin"))
    for name in ("TORCHTITAN_DIR", "TORCH_NPU_WHEEL_DIR"):
        monkeypatch.delenv(name, raising=False)
    return module


@pytest.fixture
def origin(tmp_path, fetch, monkeypatch):
    """A repository that has moved on since the pinned commit."""
    (origin := tmp_path / "origin").mkdir()
    git = ["git", "-C", origin, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run([*git, "init", "-q"], check=True)
    for text in ("pinned", "later"):
        (origin / "VERSION").write_text(text)
        subprocess.run([*git, "add", "."], check=True)
        subprocess.run([*git, "commit", "--no-gpg-sign", "-qm", text], check=True)
    pinned = subprocess.check_output([*git, "rev-parse", "HEAD~1"], text=True).strip()
    monkeypatch.setattr(fetch, "TORCHTITAN_COMMIT", pinned)
    return origin


def test_the_pinned_commit_is_cloned_once_even_after_an_interruption(fetch, origin):
    (fetch.THIRD_PARTY / ".torchtitan.draft/.git").mkdir(parents=True)
    fetch.torchtitan()
    origin.rename(origin.with_name("gone"))
    fetch.torchtitan()
    assert (fetch.THIRD_PARTY / "torchtitan/VERSION").read_text() == "pinned"


def test_a_clone_at_another_commit_is_refused_and_left_alone(fetch, origin):
    fetch.THIRD_PARTY.mkdir()
    origin.rename(fetch.THIRD_PARTY / "torchtitan")
    with pytest.raises(fetch.Unavailable, match="not the pinned"):
        fetch.torchtitan()
    assert (fetch.THIRD_PARTY / "torchtitan/VERSION").read_text() == "later"


def test_a_failed_clone_says_how_to_supply_one_and_leaves_nothing(fetch):
    with pytest.raises(fetch.Unavailable, match=r"cloning one failed \(fatal: .*Set TORCHTITAN_DIR"):
        fetch.torchtitan()
    assert [path.name for path in fetch.THIRD_PARTY.iterdir()] == [".lock"]


@pytest.mark.parametrize(
    ("what", "variable"), [("torchtitan", "TORCHTITAN_DIR"), ("torch_npu_wheel", "TORCH_NPU_WHEEL_DIR")]
)
def test_a_given_folder_is_checked(fetch, tmp_path, monkeypatch, what, variable):
    monkeypatch.setenv(variable, str(tmp_path))
    with pytest.raises(fetch.Unavailable, match=f"{variable} is .*, which has no"):
        getattr(fetch, what)()


def test_the_wheel_is_downloaded_without_its_dependencies_and_unpacked(fetch, tmp_path, monkeypatch):
    version = fetch.pins.pinned()["torch"]
    about = f"torch_npu-{version}.dist-info"
    with zipfile.ZipFile(tmp_path / f"torch_npu-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr("torch_npu/_op_plugin_docs.py", "")
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\n")
        wheel.writestr(f"{about}/METADATA", f"Name: torch_npu\nVersion: {version}\nRequires-Dist: absent\n")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    fetch.torch_npu_wheel()
    assert (fetch.THIRD_PARTY / "torch_npu_wheel/torch_npu/_op_plugin_docs.py").is_file()
