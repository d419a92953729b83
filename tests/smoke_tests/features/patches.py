"""Converters and optimizers patch classes and modules for good. A snapshot finds that, and undoes it."""

import inspect
import sys

import torch

MISSING = object()


class Snapshot:
    def __init__(self):
        modules = [module for name, module in list(sys.modules.items()) if name.startswith("torchtitan")]
        classes = [
            value
            for module in modules
            for value in vars(module).values()
            if inspect.isclass(value) and value.__module__ == module.__name__
        ]
        owners = [*modules, *classes, torch.Tensor, torch.optim.Adam, torch.optim.AdamW]
        self.before = [(owner, dict(vars(owner))) for owner in owners]

    def changes(self):
        """(owner, name, the old value) for each attribute that was rebound or added."""
        return [
            (owner, name, old.get(name, MISSING))
            for owner, old in self.before
            for name, value in vars(owner).items()
            if old.get(name, MISSING) is not value
            and not inspect.ismodule(value)
            and not name.startswith("__")
        ]

    def restore(self):
        for owner, name, value in self.changes():
            if value is MISSING:
                delattr(owner, name)
            else:
                setattr(owner, name, value)
