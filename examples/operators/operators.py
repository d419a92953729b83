"""An operator of torch-npu that titancheck does not emulate, in plain torch, with the schema's arguments."""

import torch


def npu_gemma_rms_norm(self, gamma, epsilon=1e-6):
    rstd = torch.rsqrt(self.float().square().mean(-1, keepdim=True) + epsilon)
    return (self * rstd * (1 + gamma)).to(self.dtype), rstd.detach()
