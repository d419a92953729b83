"""For tests that run torchtitan-npu's models in their own process, and so not through its entry module."""

import sys


def apply():
    from titancheck.worker.probes.widening import use_every_bit
    from titancheck.worker.titan.find import optional

    # An NPU cannot index a complex tensor, as upstream's RoPE does.
    if patch := optional("torchtitan_npu.train:_patch_torchtitan_model_reshape_for_broadcast"):
        patch()
    if not getattr(sys.modules["torch_npu"], "EMULATED", False):
        use_every_bit()
