import pytest

from titancheck.checks.verdict import Verdict
from titancheck.errors import UsageError
from titancheck.report.model import CaseResult
from titancheck.sft.conversations import Conversation
from titancheck.sft.held_out import SCORES, Scores, judge
from titancheck.sft.prepare import split
from titancheck.worker.protocol import dumps


def rows(prompts):
    turns = (
        ({"role": "user", "content": str(one)}, {"role": "assistant", "content": "x"}) for one in prompts
    )
    return [Conversation(f"d:{number}", messages, (1,)) for number, messages in enumerate(turns)]


def test_no_held_out_prompt_is_trained_under_another_row():
    trained, held = split(rows([*range(50)] * 3), seed=0)
    assert (len(trained), len(held)) == (135, 15)
    assert not {row.messages[0]["content"] for row in trained} & {row.messages[0]["content"] for row in held}


def test_too_few_prompts_are_refused():
    with pytest.raises(UsageError, match="2 different prompts"):
        split(rows([0, 1] * 20), seed=0)


@pytest.mark.parametrize(
    ("after", "in_the_trainer", "failing"),
    [
        ([2, 2, 2, 2], 2, []),
        ([3.9, 3.9, 3.9, 3.9], 3.9, ["loss"]),
        ([0, 4, 4, 4], 3, ["loss"]),  # one lucky row
        ([2, 2, 2, 2], 2.1, ["agreement"]),
    ],
)
def test_the_loss_must_fall_and_agree_with_the_trainers(tmp_path, after, in_the_trainer, failing):
    for name, losses in (("before", [4] * 4), ("after", after)):
        (tmp_path / name).mkdir()
        (tmp_path / name / SCORES).write_text(dumps(Scores(tuple(map(float, losses)), (1,) * 4, (), ())))
    measured = Verdict("held_out", "passed", "", data={"loss": in_the_trainer, "float32": True})
    train = CaseResult("train", "passed", checks=(measured,))
    verdicts = judge(tmp_path / "before", tmp_path / "after", train, {"loss_drop": 0.1}, exact=True)
    assert [one.name for one in verdicts if one.status == "failed"] == failing
