"""A planted fault: labels are shifted once too often, so the model learns the token after the next."""

from torch.nn import functional

cross_entropy = functional.cross_entropy
functional.cross_entropy = lambda logits, labels, **options: cross_entropy(logits, labels.roll(-1), **options)
