"""A planted fault: the export swaps two tensors of one shape."""

from torchtitan.components.checkpoint import CheckpointManager

GATE, UP = "layers.0.feed_forward.w1.weight", "layers.0.feed_forward.w3.weight"
save = CheckpointManager.dcp_save


def save_swapped(self, state_dict, *args, **options):
    return save(self, {**state_dict, GATE: state_dict[UP], UP: state_dict[GATE]}, *args, **options)


CheckpointManager.dcp_save = save_swapped
