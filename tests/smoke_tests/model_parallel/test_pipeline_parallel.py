import pytest
import torch
import torch.distributed as dist
from torchtitan.distributed.pipeline_parallel import generate_llm_fqn_per_model_part

from titancheck.checks.defects import no_longer_shows


@pytest.mark.parametrize("stages", [1, 2, 3, 4, 8])
def test_stages_run_one_after_another_make_the_model(stages, twins, agree):
    pair = twins("llama3")
    split = generate_llm_fqn_per_model_part(stages, pair.args.n_layers)
    assert len(split) == stages
    hidden = pair.inputs
    for name in (name for stage in split for name in stage):
        extra = (pair.model.freqs_cis, None) if name.startswith("layers.") else ()
        hidden = pair.model.get_submodule(name)(hidden, *extra)
    pair.loss_fn(hidden, pair.labels).backward()
    pair.check_gradients([pair.model], {"logits": (hidden, pair.logits)})


def test_more_stages_than_layers_are_refused():
    with pytest.raises(ValueError, match="stages"):
        generate_llm_fqn_per_model_part(9, 6)


@pytest.mark.distributed(4)
@pytest.mark.parametrize(
    ("schedule", "degrees"),
    [
        ("GPipe", {"pp": 4}),
        ("1F1B", {"pp": 4}),
        ("Interleaved1F1B", {"pp": 4}),
        ("InterleavedZeroBubble", {"pp": 4}),
        ("ZBVZeroBubble", {"pp": 4}),
        ("1F1B", {"pp": 2, "dp_shard": 2}),
        ("Interleaved1F1B", {"pp": 2, "dp_shard": 2}),
        ("1F1B", {"pp": 2, "tp": 2}),
    ],
    ids=lambda value: value if isinstance(value, str) else "+".join(value),
)
def test_schedule(schedule, degrees, layout, twins, device):
    """The loss is a plain sum here: dividing by the token count is the trainer's job, which parity checks."""
    dims = layout(**degrees)
    pair = twins("llama3", dims, pipeline_parallel_schedule=schedule, disable_loss_parallel=True)
    parts, losses = pair.run_pipeline()

    loss = sum(losses, torch.zeros((), device=device)).detach() / dims.tp
    dist.all_reduce(loss)
    held = [None] * dims.pp
    names = [name for part in parts for name, _ in part.named_parameters()]
    dist.all_gather_object(held, names, group=dims.get_mesh("pp").get_group())
    pair.check_gradients(parts, {"the loss": (loss, pair.loss)})
    assert sorted(name for stage in held for name in stage) == sorted(dict(pair.plain.named_parameters()))


@pytest.mark.distributed(4)
def test_experts_count_only_the_tokens_of_the_batch(layout, twins, device, listed):
    dims = layout(pp=2, dp_shard=2)
    pair = twins("deepseek_v3", dims, pipeline_parallel_schedule="1F1B")
    parts, _ = pair.run_pipeline()
    counts = (
        buffer for part in parts for name, buffer in part.named_buffers() if "tokens_per_expert" in name
    )
    counted = sum((buffer.sum() for buffer in counts), torch.zeros((), device=device))
    dist.all_reduce(counted)
    routed = pair.inputs.numel() * pair.args.moe_args.top_k
    if defect := listed("pp-shape-inference-counts-tokens"):
        assert counted != routed, no_longer_shows(defect)
        assert counted == routed + routed // pair.config.training.local_batch_size  # one microbatch more
        pytest.xfail(str(defect))
    assert counted == routed
