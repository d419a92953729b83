"""Follows a log from start to end, and keeps the findings that the run did not get over."""

import re
from collections import Counter
from collections.abc import Iterable

from titancheck.triage.findings import SHRUGGED_OFF, Finding, from_line, from_traceback
from titancheck.triage.lines import Level, Line, parse_lines, rank_named_in
from titancheck.triage.reading import UNDECODED
from titancheck.triage.signatures import Role, Signature, Signatures
from titancheck.triage.tracebacks import Traceback, TracebackReader

_MOST_ALIKE = 6  # findings kept of one signature: with thousands of ranks, the first few say it all
_MOST_SOURCES = 2048
_SIGNS_OF_LIFE = 2  # one line may have been in flight when the failure came
_LINES_OF_OUTPUT = 8  # more than an error message of several lines has
_STRAY_BYTES = 2  # a character that was cut in two; more is text in another encoding
_DETAIL_WITHIN = 6  # lines
_WINDING_DOWN = re.compile(r"(?i)shut(?:ting)? ?down|terminat|killing|exit(?:ed|ing)|abort|\" 500 ")
_MARKERS = (Role.EXIT, Role.KILL, Role.RESTART, Role.SUCCESS, Role.PROGRESS, Role.LAUNCH)


class Timeline:
    def __init__(self, signatures: Signatures) -> None:
        self.sealed: list[Finding] = []  # followed by a failed exit, so later success does not undo them
        self.pending: list[Finding] = []
        self.outlived: Finding | None = None  # the last uncaught exception that progress seemed to follow
        self.completed = False  # the last word on the run was success
        self.first_to_fail: int | None = None  # the rank that torchrun's closing block names
        self.last_line = 0
        self.last_step = 0  # the line of the last training step
        self.garbled: Line | None = None  # the last line with words that could not be decoded
        self._signatures = signatures
        self._readers: dict[str, TracebackReader] = {}
        self._reading: dict[str, int] = {}  # the last line of each source's open traceback
        self._last_steps: dict[str, int] = {}
        self._kept: Counter[tuple[str, bool, bool]] = Counter()
        self._in_closing_block = False
        self._launches = 0
        self._session = 0  # the line at which pytest started

    def read(self, lines: Iterable[tuple[int, str]]) -> "Timeline":
        for number, text in lines:
            for line in parse_lines(number, text):
                self._feed(line)
        self._close_tracebacks()
        self._drop_readers()
        return self

    def _feed(self, line: Line) -> None:
        if line.text:
            self.last_line = line.number
        if line.text.count(UNDECODED) > _STRAY_BYTES:
            self.garbled = line
        self._note_first_to_fail(line)
        signature = self._signatures.match(line.text.strip())
        role = signature.role if signature else None
        if line.source not in self._readers:
            if len(self._readers) >= _MOST_SOURCES:
                self._drop_readers()
            self._readers[line.source] = TracebackReader()
        taken, ended = self._readers[line.source].feed(line, ends_message=role in _MARKERS)
        self._add_traceback(ended)
        if taken:
            self._reading[line.source] = line.number
            if role in (Role.EXIT, Role.KILL):  # what follows a launcher's exception is not its message
                self._close_tracebacks()
        elif signature and role in _MARKERS:
            self._mark(line, signature)
        elif role is Role.DETAIL and "[PID" in line.text and (vague := self._awaiting_detail(line)):
            vague.line = line._replace(rank=vague.line.rank, source=vague.line.source)
            vague.detailed = True
        elif finding := from_line(line, signature, self._signatures):
            self._add(finding)
            if not finding.vague and self._signatures.reports_exit(line.text):  # one line can say both
                self._close_tracebacks()
                self._seal()
        elif "NCCL INFO" in line.text:
            pass  # NCCL logs on while it fails, so this is no sign of life
        elif line.level in (Level.INFO, Level.WARNING):
            self._note_logging(line)
        elif line.stamped and SHRUGGED_OFF.search(line.text):
            self._note_dismissal(line)
        elif line.level is Level.PLAIN and not signature and line.text[:1].strip():
            self._note_output(line)

    def _note_first_to_fail(self, line: Line) -> None:
        if "Root Cause (first observed" in line.text:
            self._in_closing_block = True
        elif self._in_closing_block and self.first_to_fail is None and "(local_rank: " in line.text:
            self.first_to_fail = rank_named_in(line.text)

    def _awaiting_detail(self, line: Line) -> Finding | None:
        """CANN gives its reason some lines below the error, and without the rank's prefix."""
        for finding in self.pending:
            near = line.number - finding.line.number <= _DETAIL_WITHIN
            bare = finding.role is Role.GENERIC and not finding.frames and not finding.detailed
            if near and bare and finding.line.source.startswith(line.source):
                return finding
        return None

    def _mark(self, line: Line, signature: Signature) -> None:
        if signature.role is Role.PROGRESS:
            self._note_progress(line)
            return
        self._close_tracebacks()
        if signature.role is Role.LAUNCH:
            self._launches += 1
            self.completed = False
            self._session = line.number if signature.name == "test-session" else self._session
            for finding in self.pending:
                finding.survived |= not finding.reached_top
        elif signature.role is Role.SUCCESS:
            if signature.name == "tests-passed" and self._session:  # the tests expected whatever failed
                self.pending += [each for each in self.sealed if each.line.number > self._session]
                self.sealed = [each for each in self.sealed if each.line.number <= self._session]
            self._forgive([finding for finding in self.pending if finding.role is not Role.SYMPTOM])
            self.completed = signature.name != "server-ready"
        elif signature.role is Role.RESTART:
            self.pending, self.sealed = self.sealed + self.pending, []
        else:
            self._add(Finding(line, signature))

    def _note_progress(self, line: Line) -> None:
        self.completed = False
        self.last_step = line.number
        self._close_quiet_tracebacks(line)
        for finding in self.pending:
            finding.later["steps", line.source] += 1
        self._forgive([each for each in self.pending if each.later["steps", line.source] >= _SIGNS_OF_LIFE])

    def _close_quiet_tracebacks(self, step: Line) -> None:
        """A rank that logs only its errors never ends its own traceback; the others' steps do."""
        before, self._last_steps[step.source] = self._last_steps.get(step.source, 0), step.number
        for source in [source for source, last in self._reading.items() if last < before]:
            del self._reading[source]
            traceback = self._readers[source].finish()
            if traceback and (finding := from_traceback(traceback, self._signatures)):
                finding.later["steps", step.source] += 1
                self._add(finding)

    def _note_logging(self, line: Line) -> None:
        if _WINDING_DOWN.search(line.text):
            return
        for finding in self.pending:
            if finding.line.source != line.source:
                continue
            if finding.frames and line.number - finding.line.number <= 2 and SHRUGGED_OFF.search(line.text):
                finding.survived = True
            # Without a rank, the line may be another process's. Only imports are often caught at the top.
            elif line.level is Level.INFO and (not finding.reached_top or _is_import_on_a_rank(finding)):
                finding.later["lines", line.source] += 1
                finding.survived |= finding.later["lines", line.source] > _SIGNS_OF_LIFE

    def _note_output(self, line: Line) -> None:
        """Scripts remark that a tool or a file is missing, or warn, and go on."""
        for finding in self.pending:
            remark = not finding.firm and not finding.frames and finding.line.level is Level.PLAIN
            warned = finding.role is Role.ECHO and finding.line.level in (Level.INFO, Level.WARNING)
            passing = warned or (remark and _may_do_without(finding.signature))
            if passing and finding.line.source == line.source:
                finding.later["output", line.source] += 1
                finding.survived |= finding.later["output", line.source] >= _LINES_OF_OUTPUT

    def _note_dismissal(self, line: Line) -> None:
        """An error logged over several lines can end by saying that it is ignored."""
        for finding in self.pending:
            same_entry = finding.line.stamped and finding.line.source == line.source and not finding.frames
            finding.survived |= same_entry and line.number - finding.line.number <= 2

    def _forgive(self, findings: list[Finding]) -> None:
        for finding in findings:
            self.pending.remove(finding)
            if finding.reached_top and finding.role not in (Role.EXIT, Role.ECHO):
                self.outlived = finding
        if findings:
            self._kept = Counter(map(_likeness, self.sealed + self.pending))

    def _close_tracebacks(self) -> None:
        ended = [traceback for source in self._reading if (traceback := self._readers[source].finish())]
        self._reading.clear()
        for traceback in sorted(ended, key=lambda each: each.links[0].head.number):
            self._add_traceback(traceback)

    def _drop_readers(self) -> None:
        for reader in self._readers.values():
            self._add_traceback(reader.close())
        self._readers.clear()
        self._last_steps.clear()
        self._reading.clear()

    def _add_traceback(self, traceback: Traceback | None) -> None:
        if traceback and (finding := from_traceback(traceback, self._signatures)):
            self._add(finding)

    def _add(self, finding: Finding) -> None:
        finding.launch = self._launches
        if self._kept[_likeness(finding)] < _MOST_ALIKE:
            self._kept[_likeness(finding)] += 1
            self.pending.append(finding)
        if finding.role in (Role.EXIT, Role.KILL):
            self._seal()

    def _seal(self) -> None:
        self.sealed, self.pending = self.sealed + self.pending, []


def _likeness(finding: Finding) -> tuple[str, bool, bool]:
    return finding.signature.name, finding.reached_top, finding.vague


def _may_do_without(signature: Signature) -> bool:
    return signature.kind in ("checkpoint", "dependency") or signature.name == "command-missing"


def _is_import_on_a_rank(finding: Finding) -> bool:
    return finding.line.rank is not None and finding.signature.kind == "dependency"
