"""The command line. A subcommand's module is imported only when it is called, so that --help is instant."""

import argparse
import contextlib
import importlib
import signal
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from titancheck import __version__
from titancheck.errors import ExitCode, UsageError, describe_os_error, did_you_mean

COMMANDS = {
    "run": "run the cases of a cases file",
    "list": "list the cases of a cases file",
    "verify": "hold one config to every check that applies",
    "bisect": "find the first commit at which a check fails, or the numbers move",
    "explore": "search combinations of features for faults",
    "baseline": "record or compare loss and gradient-norm curves",
    "preflight": "validate a config, the environment or a scenario",
    "triage": "say why the runs in these logs failed",
    "report": "merge results and render the reports",
    "sft": "fine-tune, export, serve and score a model",
    "serve": "serve a Hugging Face folder over OpenAI's chat API",
    "init": "write a base config, cases, settings and a CI workflow",
}
_TRAINING = ("run", "verify", "baseline", "sft", "explore")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See '{self.prog} --help'.")


def _overview() -> str:
    rows = "\n".join(f"  {name:<10} {text}" for name, text in COMMANDS.items())
    return f"usage: titancheck COMMAND [options]\n\n{rows}\n\n'titancheck COMMAND --help' lists the options."


def parse(name: str, rest: list[str]) -> tuple[ModuleType, argparse.Namespace]:
    """A subcommand's module, and its arguments."""
    if name not in COMMANDS:
        raise UsageError(f"unknown command '{name}'. {did_you_mean(name, COMMANDS)}")
    command = importlib.import_module(f"titancheck.commands.{name}")
    parser = _Parser(prog=f"titancheck {name}", description=COMMANDS[name], allow_abbrev=False)
    command.add_arguments(parser)
    # A command that takes trainer overrides after "--" says so with set_defaults(overrides=[]).
    cut = rest.index("--") if "--" in rest and parser.get_default("overrides") is not None else len(rest)
    args = argparse.Namespace()
    with _outdating(name, args):
        parser.parse_args(rest[:cut], args)
    if cut < len(rest):
        args.overrides = rest[cut + 1 :]
    return command, args


def _dispatch(argv: list[str]) -> int:
    if not argv:
        raise UsageError(f"name a command.\n{_overview()}")
    name, *rest = argv
    if name in ("-h", "--help", "--version"):
        print(f"titancheck {__version__}" if name == "--version" else _overview())
        return ExitCode.PASSED
    command, args = parse(name, rest)
    if getattr(args, "watch", False) and not args.watch_round:
        from titancheck.commands.watching import watch

        return watch(rest)
    with _outdating(name, args):
        return int(command.main(args))


@contextlib.contextmanager
def _outdating(command: str, args: argparse.Namespace) -> Iterator[None]:
    try:
        yield
    except (UsageError, OSError):
        if command in _TRAINING and getattr(args, "out", None):
            from titancheck.report.write import mark_outdated

            mark_outdated(Path(args.out))
        raise


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")  # messages hold × and ·, whatever the locale
    try:
        return _dispatch(list(sys.argv[1:] if argv is None else argv))
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return ExitCode.INTERRUPTED
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except (UsageError, OSError) as error:
        from titancheck.report.clean import clean_text, inert

        text = describe_os_error(error) if isinstance(error, OSError) else str(error)
        print(inert(clean_text(f"error: {text}")), file=sys.stderr)
        return ExitCode.USAGE_ERROR
    except Exception:
        traceback.print_exc()
        print("This is a bug in titancheck. Please report it with the lines above.", file=sys.stderr)
        return ExitCode.INTERNAL_ERROR
