"""A production model at the least sizes that keep each kind of layer. It goes by the config's fields."""

import copy
import itertools
from collections.abc import Hashable, Sequence
from typing import Any

from . import tiny
from .tree import children, sections

LAYERS = 4  # enough for two stages on each of two pipeline ranks
_ALWAYS = {"dim": 64, "n_heads": 4, "head_dim": 16, "inter_dim": 128, "vocab_size": tiny.VOCABULARY}
# The most that each field keeps. One that is unset or 0 stays so, since that turns a part off.
_MOST = {
    **{"moe_inter_dim": 32, "multiple_of": 32, "num_experts": 8, "top_k": 2, "num_shared_experts": 2},
    **{"num_expert_groups": 2, "n_dense_layers": 1, "n_hash_layers": 1, "every_n_layers_nope": LAYERS},
    **dict.fromkeys(("q_lora_rank", "kv_lora_rank"), 32),
    **dict.fromkeys(("qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim", "o_lora_rank"), 16),
    **dict.fromkeys(("window_size", "sliding_window_size", "fixed_attn_block_size"), 16),
    # With few heads, ReLU makes many of an indexer's scores exactly 0, and top-k breaks ties either way.
    **{"rope_head_dim": 8, "o_groups": 2, "index_n_heads": 32, "index_head_dim": 16, "index_topk": 16},
}


def cut(stock: Any, kept: Sequence[str] = ()) -> Any:
    """`kept` names the sizes that a device's kernels are built for."""
    fields = {name: value for section in reversed(list(sections(stock))) for name, value in children(section)}
    sizes = _ALWAYS | {name: min(fields[name], most) for name, most in _MOST.items() if fields.get(name)}
    sizes |= {"n_layers": LAYERS}
    if fields.get("n_kv_heads"):
        sizes["n_kv_heads"] = 2 if fields["n_kv_heads"] < fields["n_heads"] else sizes["n_heads"]
    if fields.get("num_limited_groups") and fields.get("num_expert_groups"):
        limits = fields["num_limited_groups"] < fields["num_expert_groups"]
        sizes["num_limited_groups"] = 1 if limits else sizes["num_expert_groups"]
    sizes |= {name: fields[name] for name in kept if fields.get(name)}
    return tiny.cut(_with_each_kind_of_layer(stock), sizes)


def _with_each_kind_of_layer(stock: Any) -> Any:
    """A field with an entry for each layer keeps the first of each kind."""
    count = getattr(stock, "n_layers", None) or len(getattr(stock, "layers", ()))
    model = copy.copy(stock)
    for name, entries in children(stock):
        if isinstance(entries, list | tuple) and len(entries) >= count > 1:
            firsts = {_kind(one): at for at, one in reversed(list(enumerate(entries[:count])))}
            others = (at for at in itertools.cycle(range(count)[::-1]) if at not in firsts.values())
            more = itertools.islice(others if len(firsts) < count else itertools.repeat(count - 1), LAYERS)
            chosen = sorted([*sorted(firsts.values()), *more][:LAYERS])
            setattr(model, name, type(entries)(entries[at] for at in chosen))
    return model


def _kind(entry: Any) -> Hashable:
    parts = tuple(
        (type(section), *(name for name, value in children(section) if value is None or value is False))
        for section in sections(entry)
    )
    return parts or repr(entry)
