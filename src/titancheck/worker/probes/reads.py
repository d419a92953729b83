"""Which of the settings that the user chose the trainer ever reads."""

import dataclasses
import sys
from collections.abc import Iterable
from pathlib import Path
from types import FrameType
from typing import Any

from ..titan.config.settings import Settings

_OURS = str(Path(__file__).parents[1])
_ABSENT = object()


class Reads:
    """Fields are watched on their classes, since a trainer may hand copies of a section around."""

    def __init__(self, settings: Settings, keys: Iterable[str]) -> None:
        self._fields: dict[tuple[type, str], _Field] = {}
        self._by_key: dict[str, _Field] = {}
        for key in keys:
            if (slot := settings.slots.get(key)) and slot.field:
                if slot.field not in self._fields:
                    self._fields[slot.field] = _Field(*slot.field, type(settings.config))
                self._by_key[key] = self._fields[slot.field]

    @property
    def unread(self) -> tuple[str, ...]:
        return tuple(key for key, field in self._by_key.items() if not field.read)


class _Field:
    """Stands in a class for one of its fields, until the first read."""

    def __init__(self, owner: type, name: str, root: type) -> None:
        self.read, self._owner, self._name, self._root = False, owner, name, root
        self._own = vars(owner).get(name, _ABSENT)
        self._stock: Any = getattr(owner, name, None)  # the default, or a slot
        setattr(owner, name, self)

    def __get__(self, section: Any, _: type | None = None) -> Any:
        if section is None:
            return self._stock
        if not self.read and self._is_a_use(sys._getframe(1)):
            self.read = True
            if self._own is _ABSENT:
                delattr(self._owner, self._name)
            else:
                setattr(self._owner, self._name, self._own)
        if hasattr(self._stock, "__set__"):
            return self._stock.__get__(section)
        return vars(section).get(self._name, self._stock)

    def __set__(self, section: Any, value: Any) -> None:
        if hasattr(self._stock, "__set__"):
            self._stock.__set__(section, value)
        else:
            vars(section)[self._name] = value

    def _is_a_use(self, frame: FrameType) -> bool:
        """Copying, validating or printing the config is none. Unpacking a section into a call is one."""
        unpacks = None
        while frame.f_code.co_filename == dataclasses.__file__ and frame.f_back:
            unpacks = frame.f_code.co_name == "asdict" and not isinstance(frame.f_locals["obj"], self._root)
            frame = frame.f_back
        file, function = frame.f_code.co_filename, frame.f_code.co_name
        handles = function in ("__post_init__", "__repr__", "__eq__", "_reduce_ex", "deepcopy", "copy")
        return unpacks is not False and not (handles or file.startswith(_OURS))
