"""verify --shrink, on a config of 671B parameters whose files are on another machine."""

from planting import copy_of_trainer, results_in, run_cases, titancheck

from titancheck import OverrideDefinitions

PRODUCTION = """
[job]
custom_config_module = "torchtitan_npu.config.custom_config"
[model]
name = "deepseek_v3"
flavor = "671B"
hf_assets_path = "/elsewhere/tokenizer"
converters = ["npu_permute", "npu_gmm"]
[training]
local_batch_size = 1
seq_len = 4096
dataset = "c4"
dataset_path = "/elsewhere/c4"
[parallelism]
expert_parallel_degree = 64
[checkpoint]
initial_load_path = "/elsewhere/weights"
[activation_checkpoint]
mode = "full"
"""
V4 = "--job.custom_config_module torchtitan_npu.config.custom_config --model.name deepseek_v4"
TOO_SMALL = (
    "converters/kernels/gmm.py",
    "return grad_input, grad_weight, None",
    "return grad_input, 0.97 * grad_weight, None",
)


def test_a_routing_table_that_is_drawn_at_random_is_no_false_alarm(tmp_path):
    flags = [V4, "--model.converters npu_gmm", "--training.local_batch_size 2"]
    case = OverrideDefinitions([flags], test_name="hashed", checks=["parity"], stack="torchtitan-npu")
    verdict = run_cases(tmp_path, [case])[1]["hashed"]["checks"]["parity"]
    assert verdict["status"] == "passed", verdict["detail"]


def test_the_twin_catches_a_fault_in_a_converter_and_its_cases_file_passes_without_it(tmp_path):
    (tmp_path / "big.toml").write_text(PRODUCTION)
    faulty = {"PYTHONPATH": str(copy_of_trainer(tmp_path / "copy", [TOO_SMALL], package="torchtitan_npu"))}
    options = ("--backend=cpu", "--launcher=warm", "--stack=torchtitan-npu")
    shrink = ("--shrink", "--config_path=big.toml", "--ngpu=2", "--checks=parity", "--out=out")
    done = titancheck("verify", *shrink, *options, cwd=tmp_path, env=faulty)
    assert done.returncode == 1, done.stdout + done.stderr
    assert "0.970 ×" in results_in(tmp_path / "out")["dp_shard_ep"]["checks"]["parity"]["detail"]
    for words in ("builds on 64 ranks", "training.seq_len: 4096 to 64", "cannot show your data"):
        assert words in done.stdout
    (tmp_path / "out/twins.py").rename(tmp_path / "twins.py")
    again = titancheck("run", "again", "--cases=twins.py", *options, cwd=tmp_path)
    assert again.returncode == 0, again.stdout + again.stderr
    assert results_in(tmp_path / "again")["dp_shard_ep"]["evidence"]["converters"] == [
        "npu_gmm",
        "npu_permute",
    ]
