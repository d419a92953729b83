"""Reads a spec file and does what it asks. Each task imports only what it needs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from . import protocol
from .prepare import emulate, load_stack
from .protocol import (
    CompareExport,
    Inspect,
    Keep,
    Oracle,
    Question,
    ReadCases,
    Serve,
    Subject,
    Survey,
    Train,
    Weigh,
)


def main(spec: Path, trainer_argv: Sequence[str] = ()) -> int:
    subject, request = protocol.read_spec(spec)
    assert not isinstance(request, Serve | Keep)
    if isinstance(request, Train):
        from . import rank

        source = replace(request.source, argv=(*request.source.argv, *trainer_argv))
        return rank.train(subject, replace(request, source=source))
    protocol.answer_path(spec).write_text(protocol.dumps(_answer(subject, request)), "utf-8")
    return 0


def _answer(subject: Subject, question: Question) -> object:
    match question:
        case Survey():
            from . import survey

            return survey.answer(question)
        case ReadCases():
            from . import their_cases

            return their_cases.answer(question)
        case Inspect():
            load_stack(subject)
            from . import inspection

            return inspection.answer(subject, question)
        case Weigh():
            load_stack(subject)
            from . import weighing

            return weighing.answer(subject, question)
        case CompareExport():
            emulate(subject.backend, uses_npu=False)
            from .hf import exporting

            return exporting.answer(question)
        case Oracle():
            emulate(subject.backend, uses_npu=False)
            from .hf import oracle

            return oracle.answer(question)
