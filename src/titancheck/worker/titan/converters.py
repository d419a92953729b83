"""Whether each converter changed the model. One kind works on modules, and one on a recipe's config."""

import contextlib
import sys
from typing import Any

from .find import NotFound, optional, place
from .tree import plain

changed: dict[str, bool] = {}  # by name
quantising: list[str] = []  # those of the recipe that quantise
_CONTAINER = "torchtitan.protocols.model_converter:ModelConvertersContainer.convert"
_OF_RECIPES = (
    "torchtitan.protocols.model:ModelConfigConverter.Config",
    "torchtitan.config.transform.converter:ModelConfigConverter.Config",
)
_NOT_OF_THE_MODEL = ("npu_bypass_triton_codegen",)  # it changes the compiler
_stock: dict[type, Any] = {}


def name_of(converter: Any) -> str:
    """For an entry of the config's list."""
    return str(optional("_owner._model_config.name", "_owner.__name__", on=converter, default=converter))


def watch_recipes(drop_quantisation: bool) -> None:
    """Call before each recipe is called."""
    changed.clear()
    quantising.clear()
    if not (kind := optional(*_OF_RECIPES)):
        return
    build = _stock.setdefault(kind, kind.build)

    def build_and_watch(config: Any, **how: Any) -> Any:
        converter, name = build(config, **how), name_of(config)
        quantises = any(one.__name__ == "QuantizationConverter" for one in type(converter).__mro__)
        convert = converter.convert

        def watched(model: Any) -> Any:
            if quantises and drop_quantisation:
                return model
            before, after = plain(model), convert(model)
            changed[name] = changed.get(name, False) or plain(after or model) != before
            if quantises:
                quantising.append(name)
            return after

        converter.convert = watched
        return converter

    kind.build = build_and_watch


def watch_modules(names: tuple[str, ...]) -> None:
    """`names` are in the order of the trainer's converters."""
    with contextlib.suppress(NotFound):
        container, method = place("the converters", _CONTAINER)
        convert_all = _stock.setdefault(container, getattr(container, method))

        def watched(self: Any, model: Any) -> Any:
            for name, converter in zip(names, self.converters, strict=False):
                if name not in _NOT_OF_THE_MODEL:
                    converter.convert = _watching(name, converter.convert)
            return convert_all(self, model)

        setattr(container, method, watched)


def _watching(name: str, convert: Any) -> Any:
    def watched(model: Any) -> Any:
        before = _parts(model)
        outcome = convert(model)
        changed[name] = list(map(id, before)) != list(map(id, _parts(model)))
        return outcome

    return watched


def _parts(model: Any) -> list[Any]:
    """All that a forward pass can meet: modules, their classes, and the functions that those may call."""
    modules = list(model.modules())
    kinds = list(dict.fromkeys(kind for module in modules for kind in type(module).__mro__))
    files = [
        sys.modules.get(name)
        for name in (*(kind.__module__ for kind in kinds), "torch", "torch.nn.functional")
    ]
    held = [value for module in modules for value in vars(module).values()]
    inner = [item for value in held if isinstance(value, dict) for item in value.values()]
    code = [
        value for space in (*kinds, *filter(None, files)) for value in vars(space).values() if callable(value)
    ]
    return [*modules, *kinds, *held, *inner, *code]
