"""Mixes of parallel degrees and features on four ranks, each compared with one rank."""

from titancheck.cases.matrix import layout_matrix

RANKS = 4


def with_loss_parallel(mix):
    # TP cases are the slowest, and model_parallel/ covers TP without it.
    return mix.loss_parallel is not False


def experts_beside_another_degree(mix):
    # llama3 covers the features, and model_parallel/ covers experts under TP, where both stacks have defects.
    plain = mix.recompute == "none" and not mix.accumulate and mix.schedule in (None, "1F1B")
    return plain and mix.ep > 1 and mix.tp == 1 and mix.cp < RANKS


def generate_smoke_tests():
    return [
        *layout_matrix("llama3", RANKS, where=with_loss_parallel),
        *layout_matrix("deepseek_v3", RANKS, where=experts_beside_another_degree),
    ]
