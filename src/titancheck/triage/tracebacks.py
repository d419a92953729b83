"""Puts tracebacks together again from the interleaved lines of many processes."""

import re
from collections import deque
from dataclasses import dataclass, field

from titancheck.triage.lines import Level, Line, inner_exception, is_exception

_MOST_FRAMES = 200
_MOST_MESSAGE_LINES = 40
_MOST_LINKS = 12
_LONGEST_GAP = 30
_HEADER = re.compile(r"Traceback \(most recent call last\)|Original Traceback")
_FRAME = re.compile(
    r'File "(?P<path>[^"]{1,500})", line (?P<line>\d+)(?:, in (?P<function>\S+))?'
    # pytest's and rich's:
    r"|^[ │]*(?P<short_path>[^\s:]{1,500}\.py):(?P<short_line>\d+):? in (?P<short_function>\S+)"
)
_FORWARDED = re.compile(r"\(RANK (\d{1,7})\)")  # distributed checkpoints hand each error to every rank
_LINK = re.compile(r"During handling of the above exception|The above exception was the direct cause")
_MARGIN = re.compile(r"\s*(?:E {2,}|\| )?\s*")  # pytest, exception groups
_ANY_TYPE = re.compile(
    r"(?:(?:\w+\.)+[A-Z_]\w+|socket\.\w+|\w+\.error|[A-Z][a-z]+[A-Z]\w+)(?<!Warning)(?:: |:?$)"
)
_HANDLED = re.compile(r"Exception ignored|--- Logging error|Error in atexit|Error in sys\.excepthook")
_OUTERMOST = re.compile(r" in (?:<module>|_run_module_as_main|_bootstrap)$")


@dataclass
class Raised:
    """One exception: its first line, the rest of its message, and its frames, outermost first."""

    head: Line
    frames: list[str]
    message: list[Line] = field(default_factory=list)
    chained: bool = False  # to the exception before it, and not nested in its message
    while_handling: bool = False  # of the exception before it, which did not cause it
    statement: str = ""  # the source code that raised it; with no frames, the lines above it
    cut_off: bool = False  # the log has its frames only, so `head` is the last line of those

    @property
    def reached_top(self) -> bool:
        if len(self.frames) == 1 and self.head.text.startswith(("ImportError", "ModuleNotFoundError")):
            return False  # an optional import, caught at module level, looks just the same
        run_as_main = any(frame.endswith(" in _run_code") for frame in self.frames)
        return run_as_main or bool(self.frames and _OUTERMOST.search(self.frames[0]))


@dataclass
class Traceback:
    """Exceptions that are chained or nested, in the order in which they were printed."""

    links: list[Raised] = field(default_factory=list)
    handled: bool = False  # Python or a logger says that the program went on
    after_warning: bool = False

    @property
    def top(self) -> Raised | None:
        """The exception that nothing caught, if any."""
        return next((link for link in self.links if link.reached_top), None)


class TracebackReader:
    """Follows the lines of one process."""

    def __init__(self) -> None:
        self._open: Traceback | None = None
        self._frames: list[str] | None = None  # None while a message is being read
        self._margin = 0  # the width of a prefix that parse_line does not know
        self._indent = 0  # of the last frame; its exception stands further left
        self._since_frame = 0
        self._last_of_frames: Line | None = None
        self._statement = ""
        self._announced = False  # a header came before the frames, so they are not a mere stack
        self._link = ""
        self._rank: int | None = None
        self._above: deque[Line] = deque(maxlen=2)

    def feed(self, line: Line, ends_message: bool = False) -> tuple[bool, Traceback | None]:
        """Whether the line is part of a traceback, and the traceback that it ended, if any."""
        result = self._feed(line, ends_message)
        if line.text:
            self._above.append(line)
        return result

    def finish(self) -> Traceback | None:
        """The traceback so far, unless more of it is sure to come."""
        return self.close() if self._frames is None and not self._link else None

    def close(self) -> Traceback | None:
        raising = self._announced or self._statement.startswith("raise ")
        if raising and self._open and not self._open.links and self._frames and self._last_of_frames:
            self._open.links.append(Raised(self._last_of_frames, self._frames, cut_off=True))
        done, self._open, self._frames, self._link, self._margin = self._open, None, None, "", 0
        return done if done and done.links else None

    def _feed(self, line: Line, ends_message: bool) -> tuple[bool, Traceback | None]:
        text = line.text
        if header := _HEADER.search(text):
            forwarded = _FORWARDED.search(text)
            nested = forwarded or "Original" in header[0]
            done = None if self._open and (self._link or nested) else self._start(line)
            self._frames, self._since_frame, self._announced = [], 0, True
            self._rank = int(forwarded[1]) if forwarded else None
            return True, done
        if (frame := _FRAME.search(text)) and not is_exception(text.lstrip()):  # a message may quote one
            done = None if self._open else self._start(line)
            self._add_frame(frame)
            self._last_of_frames, self._statement = line, ""
            return True, done
        if self._open and (link := _LINK.search(text)):
            self._link = link[0]
            return True, None
        if self._margin > 4 and not is_exception(text.lstrip()):
            text = text[self._margin :]
        margin = _MARGIN.match(text)
        bare = text[margin.end() :] if margin else text
        if self._frames is not None:
            return self._after_frames(line, text, bare)
        return self._outside_frames(line, bare, ends_message)

    def _after_frames(self, line: Line, text: str, bare: str) -> tuple[bool, Traceback | None]:
        indent = len(text) - len(text.lstrip())
        if is_exception(bare) or (indent < max(self._indent, 2) and _ANY_TYPE.match(bare)):
            self._add_exception(line._replace(text=bare))
            return True, None
        if line.level in (Level.PLAIN, Level.ERROR) and (inner := inner_exception(bare)):
            self._add_exception(line._replace(text=inner))
            return True, None
        if self._since_frame == 0 and bare and indent >= self._indent:
            self._last_of_frames, self._statement = line, bare
        self._since_frame += 1
        if self._since_frame > _LONGEST_GAP:  # a stack that came with a warning has no exception
            return False, self.close()
        # Anything but source code is another thread's line, and the traceback may yet go on.
        return text[:2] in ("", "  ", "│ ") and line.level is not Level.ERROR and self._since_frame < 12, None

    def _outside_frames(self, line: Line, bare: str, ends_message: bool) -> tuple[bool, Traceback | None]:
        raised = self._open.links[-1] if self._open and self._open.links else None
        announced = raised and (raised.message or [raised.head])[-1].text.endswith(":")
        if is_exception(bare) and not announced:
            done = None if self._link else self._start(line)
            self._add_exception(line._replace(text=bare))
            return True, done
        if raised and not ends_message and _continues(raised, line):
            if bare:
                raised.message.append(line._replace(text=bare))
            return True, None
        return False, self.close()

    def _start(self, line: Line) -> Traceback | None:
        done, before = self.close(), self._above[-1] if self._above else None
        self._announced = False
        logged_as_harmless = line.level in (Level.INFO, Level.WARNING)
        self._open = Traceback(
            handled=(logged_as_harmless and line.stamped) or bool(before and _HANDLED.search(before.text)),
            after_warning=logged_as_harmless or bool(before and before.level is Level.WARNING),
        )
        return done

    def _add_frame(self, frame: re.Match[str]) -> None:
        if self._frames is None:
            self._frames = []
        self._since_frame = 0
        if frame["path"]:
            self._margin = frame.start() - 2 if frame.string[: frame.start()].strip(" |") else 0
            self._indent = 2 if self._margin else frame.start()
        path, number = frame["path"] or frame["short_path"], frame["line"] or frame["short_line"]
        self._frames.append(f"{path}:{number} in {frame['function'] or frame['short_function'] or '?'}")
        if len(self._frames) > _MOST_FRAMES:
            del self._frames[_MOST_FRAMES // 2]

    def _add_exception(self, head: Line) -> None:
        assert self._open
        if self._rank is not None:
            head, self._rank = head._replace(rank=self._rank), None
        statement = self._statement if self._frames else " ".join(line.text for line in self._above)
        self._open.links.append(
            Raised(
                head,
                self._frames or [],
                chained=bool(self._link),
                while_handling="During" in self._link,
                statement=statement,
            )
        )
        del self._open.links[_MOST_LINKS:-1]
        self._frames, self._link = None, ""


def _continues(raised: Raised, line: Line) -> bool:
    if len(raised.message) >= _MOST_MESSAGE_LINES or line.stamped != raised.head.stamped:
        return False
    if line.text.startswith("terminate called"):
        return False
    if line.stamped:
        return line.level is raised.head.level
    return line.level in (Level.PLAIN, Level.ERROR)
