from dataclasses import replace
from pathlib import Path

from titancheck.report.model import CaseResult, Results
from titancheck.report.terminal import describe_failure, summary_lines
from titancheck.triage.diagnosis import Diagnosis


def test_a_failed_check(sample):
    assert describe_failure(replace(sample.cases[1], on_base=""), Path.cwd() / "out").splitlines() == [
        "FAILED ddp · parity · step 1",
        "  all 4 gradients are 0.500 × the single-rank reference",
        "  0.500 = 1 / data_parallel_replicate_degree",
        "  reproduce: sh out/ddp/repro.sh        log: out/ddp/test.log",
    ]


def test_a_crash(sample):
    assert describe_failure(sample.cases[2], Path("out")).splitlines() == [
        "FAILED pretrain · completes · out_of_memory · rank 1",
        "  rank 1 exited 1",
        "  torch.OutOfMemoryError: Tried to allocate 2 GiB",
        "    at model.py:31 in forward",
        "  next: Lower the batch size.",
        "  log: out/pretrain/test.log",
    ]


def test_the_repro_command_can_be_pasted(sample):
    assert "sh 'my out/ddp/repro.sh'" in describe_failure(sample.cases[1], Path("my out"))


def test_summary(sample, tmp_path):
    lines = summary_lines(sample, tmp_path)
    assert [line.split()[1] for line in lines if line.startswith("FAILED")] == ["ddp", "pretrain"]
    for expected in (
        "  same cause: large",
        "  base: new: it does not fail on the base commit",
        "BLOCKED lora · pretrain failed",
        "FLAKY tp · attempt 1 failed: DistNetworkError: port 29500: EADDRINUSE",
        "KNOWN DEFECT pp · pipeline gradients are multiplied by the token count",
        "NOT RUN hsdp · needs 4 ranks, and --ngpu is 2",
        "CHECK NOT RUN tp · export: the model has no Hugging Face form",
        "emulated operators: npu_rms_norm",
    ):
        assert expected in lines
    assert "proves nothing about device kernels" in "\n".join(lines)
    assert "proves nothing" not in "\n".join(
        summary_lines(replace(sample, environment={"backend": "npu"}), tmp_path)
    )
    assert lines[-1].startswith("core FAILED: 3 failed, 1 blocked")


def test_different_factors_are_different_causes(tmp_path):
    cases = tuple(
        CaseResult(
            name, "failed", triage=Diagnosis("numerics", f"gradients are {factor} × the reference", "")
        )
        for name, factor in (("ddp", 0.5), ("pp", 512))
    )
    assert "same cause" not in "\n".join(summary_lines(Results("s", cases=cases, complete=True), tmp_path))
