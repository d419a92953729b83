"""torchtitan-npu's converters and optimizers, each against the path that it replaces."""
