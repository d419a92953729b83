"""Resolves a run's config with the trainer's own parser, then applies the launch's intents."""

import contextlib
import functools
import logging
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...protocol import Change, Resolved, Source
from ...sft import flavour as hf_flavour
from .. import converters, models, tiny
from ..find import NotFound, optional, place
from . import assets, flags, intents, recipes
from .settings import Settings
from .view import converter_names, view_of

_PARSERS = ("torchtitan.config:ConfigManager.parse_args", "torchtitan.config:ConfigLoader.load")


def parser() -> tuple[type, str]:
    """The class that reads a command line, and its method."""
    return place("the config's parser", *_PARSERS)


def has_recipes() -> bool:
    return optional("torchtitan.config:JobConfig") is None


class Resolution:
    def __init__(self, parse: recipes.Parse, source: Source, entry: str) -> None:
        self._entry, self._notes = entry, list[str]()
        self._wanted: dict[str, str] = {}  # the intent that set each key
        self._unapplied: dict[str, str] = {}
        if source.intents.model_from:
            source = replace(
                source, argv=(*source.argv, *hf_flavour.register(Path(source.intents.model_from)))
            )
        given, recipe = flags.read(source.argv), None
        converters.watch_recipes(drop_quantisation=source.intents.plain)
        with _without_warning_of_absent_assets():
            if has_recipes():
                base = recipes.read_base(given)
                recipe = recipes.Recipe(parse, recipes.named(recipes.RECIPE, given, base))
                self._notes += recipe.lay_over(base, given, takes_flags=parser()[1] == "parse_args")
            self.settings = settings = recipe.settings if recipe else Settings(parse(list(source.argv)))
            # The trainer's parser reads an empty flag as a list of one empty name.
            settings.update({key: [] for key in settings.slots.keys() & given if settings[key] == [""]})
            self.assets = assets.Assets(settings, source.stand_ins)
            self.assets.supply()
            self._fit_length()
            before = settings.everything()
            self._apply(intents.wanted(settings, source, {flags.key_of(settings, flag) for flag in given}))
            after = settings.everything()
            self._changes = tuple(
                Change(key, before.get(key), after[key])
                for key in self._wanted
                if before.get(key) != after.get(key)
            )
            self._fit_model(recipe)
        self._intended = settings.everything()

    def record(self, live: Any = None) -> Resolved:
        """`live` is the config that the trainer holds, which its entry may have changed since."""
        settings, unapplied = self.settings, dict(self._unapplied)
        if live is not None:
            settings.replace_config(live)
        values = settings.everything()
        for key, intent in self._wanted.items():
            if values.get(key) != self._intended.get(key):
                unapplied[intent] = (
                    f"the trainer changed {key} from {self._intended[key]} to {values.get(key)}"
                )
        packages = (
            sys.modules.get(name) for name in (self._entry.split(".")[0], "torchtitan_npu", "torchtitan")
        )
        sources = dict.fromkeys(path for package in packages for path in getattr(package, "__path__", ()))
        config = view_of(settings, values)
        values |= (
            {"model.converters": list(converter_names(settings))} if "model.converters" in values else {}
        )
        notes = (*self._notes, *self.assets.notes)
        return Resolved(config, values, self._changes, unapplied, notes, tuple(sources))

    def _apply(self, stated: dict[str, Callable[[], intents.Values]]) -> None:
        for intent, settings_for in stated.items():
            try:
                values = settings_for()
                self.settings.update(values)
            except (NotFound, ValueError) as error:
                self._unapplied[intent] = str(error)
                continue
            self._wanted |= {self.settings.name(key): intent for key in values}

    @property
    def _model(self) -> tuple[str, str]:
        name, flavour = (self.settings.names.get(key) or self.settings.get(key, "") for key in recipes.MODEL)
        return name, flavour

    def _fit_length(self) -> None:
        least = models.least_length(*self._model)
        if least and (length := self.settings["training.seq_len"]) < least:
            self.settings.update({"training.seq_len": least})
            self._notes.append(
                f"training.seq_len is {least}, not {length}: the NPU's indexer picks that many keys"
            )

    def _fit_model(self, recipe: recipes.Recipe | None) -> None:
        """A tiny flavour has room for every token of the tokenizer that the config names."""
        settings, (name, flavour) = self.settings, self._model
        model = recipe.model() if recipe else None
        if not recipe:
            models.add_small(name, flavour)
        if models.is_ours(name, flavour) and (tokens := assets.vocabulary(settings)) > tiny.VOCABULARY:
            size = -(-tokens // 128) * 128  # so that tensor parallelism divides it
            if recipe:
                model = tiny.with_vocabulary(model, size)
            else:
                models.flavours(name)[flavour] = tiny.with_vocabulary(models.flavours(name)[flavour], size)
        if recipe:
            recipe.finish(model)


def on_parse(source: Source, entry: str, tell: Callable[[Resolution], None]) -> None:
    """Whenever the entry asks for its config, it gets the resolved one."""
    owner, name = parser()
    stock = getattr(owner, name)

    @functools.wraps(stock)
    def parse_and_change(manager: Any, args: list[str] | None = None) -> Any:
        # The stock default is sys.argv as it was at import, which a forked rank no longer has.
        argv = tuple(sys.argv[1:] if args is None else args)
        resolution = Resolution(functools.partial(stock, manager), replace(source, argv=argv), entry)
        manager.config = resolution.settings.config
        tell(resolution)
        return manager.config

    setattr(owner, name, parse_and_change)


@contextlib.contextmanager
def _without_warning_of_absent_assets() -> Iterator[None]:
    """The parser looks for the tokenizer before a stand-in is supplied."""

    def keep(record: logging.LogRecord) -> bool:
        return not str(record.msg).startswith("HF assets path")

    with contextlib.ExitStack() as undo:
        for handler in logging.root.handlers:
            handler.addFilter(keep)
            undo.callback(handler.removeFilter, keep)
        yield
