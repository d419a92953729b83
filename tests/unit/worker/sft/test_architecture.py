import pytest

from titancheck.worker.sft.architecture import shape_of

LLAMA = {
    "model_type": "llama",
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_attention_heads": 9,
    "num_hidden_layers": 2,
    "vocab_size": 64,
    "max_position_embeddings": 128,
}


@pytest.mark.parametrize(("dim", "inner"), [(576, 1536), (2048, 8192), (4096, 14336), (64, 7)])
def test_torchtitans_formula_gives_the_inner_size(dim, inner):
    shape = {"hidden_size": dim, "intermediate_size": inner, "num_attention_heads": 8}
    _, args = shape_of(LLAMA | shape)
    unrounded = int(args["ffn_dim_multiplier"] * int(2 * 4 * dim / 3))
    assert -(-unrounded // args["multiple_of"]) * args["multiple_of"] == inner


@pytest.mark.parametrize("rope", [{"rope_theta": 5.0}, {"rope_parameters": {"rope_theta": 5.0}}])
def test_plain_rope_in_either_spelling(rope):
    name, args = shape_of(LLAMA | rope)
    assert (name, args["rope_theta"], args["scaling_factor"]) == ("llama3", 5.0, 1.0)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"attention_bias": True}, "attention_bias"),
        ({"rope_scaling": {"type": "yarn"}}, "yarn"),
        ({"rope_scaling": {"rope_type": "llama3"}}, "lacks 'factor'"),
        ({"head_dim": 128}, "do not add up"),
    ],
)
def test_what_torchtitan_cannot_build_is_named(change, words):
    with pytest.raises(ValueError, match=words):
        shape_of(LLAMA | change)
