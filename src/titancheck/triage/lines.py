"""One line of a log, apart from what runners, launchers and loggers put in front of it."""

import re
from enum import Enum, auto
from typing import NamedTuple


class Level(Enum):
    PLAIN = auto()
    INFO = auto()
    WARNING = auto()
    ERROR = auto()


class Line(NamedTuple):
    number: int
    text: str
    source: str  # tells apart the processes whose lines are interleaved
    rank: int | None
    level: Level
    stamped: bool  # a logger's header was removed; such loggers repeat it on each line of a traceback


_TIME = r"\d\d:\d\d:\d\d(?:[.,]\d+)?"
_CARRIER = re.compile(
    rf"""
      (?:[^\t]{{1,100}}\t[^\t]{{1,100}}\t)?\d{{4}}-\d\d-\d\dT{_TIME}(?:Z|[+-]\d\d:?\d\d)
        (?:[ ](?:std(?:out|err)[ ][FP]|\d\d[OE]\+?))?(?:[ ]|$)              # GitHub, GitLab, Kubernetes
    | \[(?:\d{{4}}[-/]\d\d[-/]\d\d[T ])?{_TIME}Z?\][ ] | {_TIME}[ ]         # Jenkins and other clocks
    | [ ]*\[(?:rank|default|trainer)[ ]?(?P<rank>\d{{1,7}})\]:              # torchrun, torch
    | \[\d+,(?P<mpi>\d{{1,7}})\]<std(?:out|err)>:                           # mpirun
    | [^\[]{{0,200}}\[\d+:\d\d[^\]]{{0,60}}(?:/s|/it)\b                     # an unended progress bar,
        (?![^\]]{{0,120}}\bloss=nan)[^\]]{{0,120}}\](?=\S)                  # unless it holds the news
    | >[ ](?=[ ]*File[ ]|Traceback|\[rank|[\w.]+Error:)                      # quoted in Markdown
    | (?P<source>
          [ ]{{0,4}}\d{{1,5}}:(?:[ ]|$)                                     # srun --label
        | \([^()]{{0,80}}\bpid=\d+[^()]{{0,40}}\)[ ]?                       # Ray, vLLM
        | \[pod/[^\]]+\][ ] | [a-z][\w.-]*[-_]\d+[ ]+\|[ ]                  # kubectl, compose
        | (?:[a-z][a-z\d-]*\d|\d+\.\d+\.\d+\.\d+):(?:[ ]|$)                 # pdsh
      )
    """,
    re.VERBOSE,
)
_STAMP = re.compile(
    rf"""[ ]?(?:
      (?P<word>DEBUG|INFO|WARNING|ERROR|CRITICAL)[ ]\d\d-\d\d[ ]{_TIME}[ ]\[?[\w./]+:\d+\]   # vLLM
    | \[?(?P<letter>[VIWEF])(?:\d{{3,4}}[ ]{_TIME})?[ ]+(?:\d+[ ])?\S+:\d+\]                # glog
        (?:[ ]\[\d+/[\d_]+\])?                                                              # dynamo
    )[ ]?""",
    re.VERBOSE,
)
_LEVEL = re.compile(
    r"(?<![\w=/.])(?:DEBUG|INFO|NOTICE|WARN(?:ING)?|ERROR|CRITICAL|FATAL)(?![\w=])"
    r"|\b(?:\w*Warning|warning|[Ee]rror|[Ff]atal)(?=[:\]])|\[(?:info|debug)\]|警告|错误|信息"
)
_RANK_IN_TEXT = re.compile(r"(?i)(?:\b|_)rank(?:id)?[ :=]{0,8}(\d{1,7})\b|\bWorker_TP(\d{1,7})\b")
_EXCEPTION = re.compile(
    r"(?:(?:[A-Za-z_][\w.]*\.)?(?:(?:[A-Z_]\w*)?(?:Error|Exception)|KeyboardInterrupt|StopIteration)"
    r"|(?:\w+\.)+(?:exc|exceptions|errors)\.[A-Z]\w+(?<!Warning))"
    r"(?:\((?!E\w\d{4}\))[\w.]+\))?(?::(?: |$)|$)"  # Ray names a type in brackets; CANN, an error code
)
_INNER_EXCEPTION = re.compile(r"(?<![\w.'\"`=])(?:[a-z_]\w*\.)*[A-Z]\w+(?:Error|Exception): \S")
_FOLD = re.compile(
    r'(?:\\n|(?<=[^\s:\]|])|(?<=call last\):))(?=[ ]{0,8}File "[^"]{1,500}", line \d)'
    rf"|(?:\\n|[ ])(?={_INNER_EXCEPTION.pattern})|\\n(?=[A-Z])"
)
_NEXT_RANK = re.compile(r"(?<=[^\s:\]])[ ]*(?=\[rank\d{1,7}\]:)")
_LEVELS = {"W": Level.WARNING, "警": Level.WARNING} | dict.fromkeys("ECF错", Level.ERROR)


def parse_lines(number: int, text: str) -> list[Line]:
    """One line, or several where ranks wrote over each other or a paste lost the line ends."""
    line = parse_line(number, text)
    first, *others = _NEXT_RANK.split(line.text) if "[rank" in line.text else [line.text]
    lines = [line._replace(text=first), *(parse_line(number, other) for other in others)]
    return [part for each in lines for part in _unfolded(each)]


def _unfolded(line: Line) -> list[Line]:
    frames = line.text.count('File "')
    if frames < 2 and not (frames and "Traceback (most" in line.text):
        return [line]
    return [line._replace(text=part) for part in _FOLD.split(line.text)]


def parse_line(number: int, text: str) -> Line:
    source, rank = "", None
    while carrier := _CARRIER.match(text):
        text = text[carrier.end() :]
        if digits := carrier["rank"] or carrier["mpi"]:
            rank = int(digits)  # the last prefix is torch's own, and global; torchrun's is local
        source += (carrier["source"] or "").strip()
    if rank is None and source:
        rank = int(source[:-1]) if source[:-1].isdecimal() else rank_named_in(source)
    elif rank is not None:
        source += f"rank{rank}"
    if stamp := _STAMP.match(text):
        level = _LEVELS.get((stamp["word"] or stamp["letter"])[0], Level.INFO)
        return Line(number, text[stamp.end() :].rstrip(), source, rank, level, True)
    return Line(number, text.rstrip(), source, rank, _level_of(text), False)


def _level_of(text: str) -> Level:
    if "what():" in text:
        return Level.ERROR
    word = _LEVEL.search(text, 0, 250)
    if not word or is_exception(text.lstrip()):
        return Level.PLAIN
    return Level.WARNING if word[0].endswith("Warning") else _LEVELS.get(word[0][0].upper(), Level.INFO)


def is_exception(text: str) -> bool:
    return _EXCEPTION.match(text) is not None


def inner_exception(text: str) -> str | None:
    """An exception that shares its line with an unknown prefix, or with another process's words."""
    found = _INNER_EXCEPTION.search(text)
    return text[found.start() :] if found else None


def rank_named_in(text: str) -> int | None:
    found = _RANK_IN_TEXT.search(text)
    return int(found[1] or found[2]) if found else None
