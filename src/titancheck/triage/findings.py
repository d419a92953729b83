"""What one traceback, or one line on its own, says about a failure."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import pairwise

from titancheck.triage.evidence import UNRECOGNISED, weigh
from titancheck.triage.lines import Level, Line, inner_exception, is_exception
from titancheck.triage.signatures import Role, Signature, Signatures
from titancheck.triage.tracebacks import Raised, Traceback

SHRUGGED_OFF = re.compile(
    r"(?i)\b(?:retrying|will retry|fall(?:s|ing)? ?back to|ignor(?:ing|ed)|skipping|continuing|accepting)\b"
    r"|\b(?:falling back|non-fatal|harmless|recovered|optional |(?-i:PASSED|XFAIL|SKIPPED))|重试|忽略|跳过"
    r"|\b(?:from scratch|starting (?:a new|from step 0)|may ignore|trying another|reducing (?:the )?batch)"
    r"|[,.;] using (?:the default|\S+ instead)|denied, please try again"
)
_SAYS_IT_FAILED = re.compile(
    r"(?i)\b(?:(?<!\b0 )failed(?! ?[:=] ?0)|core dumped|timed out|crashed|aborting|panicked|deadlock)\b|失败"
    r"|\w error[.!]|\berror (?:code|occurred)|^terminate called|(?:^#?|: )error |\bfatal "
)
_RETRYING = re.compile(r"(?i)\b(?:retrying|will retry)\b")
_GIVES_UP = re.compile(r"(?i)\b(?:exiting|aborting|stopping training)\b")
_CONTROL_FLOW = re.compile(r"(?:\w+\.)*(?:(?:Key|Attribute|Import|ModuleNotFound)Error|StopIteration|Empty)")
_HEADING = re.compile(r"^\W*[-=*]{4}|(?i:error):$")
_CONTEXT_LINES = 2
_CUT_OFF = replace(
    UNRECOGNISED,
    name="cut-off",
    advice="The log holds only a part of an error, without its message. Fetch the rest of the log.",
)
_BEST_LINK = (Role.CAUSE, Role.SYMPTOM, Role.CLUE, Role.GENERIC, Role.FALLBACK, Role.KILL, Role.ECHO)


@dataclass(eq=False)
class Finding:
    line: Line
    signature: Signature
    frames: tuple[str, ...] = ()
    firm: bool = True  # it reads as an error, not as a remark
    survived: bool = False  # its process carried on logging
    reached_top: bool = False
    detailed: bool = False  # its line is the reason that followed a generic one
    vague: bool = False  # no signature knows it, and it is a mere line or a traceback that is cut off
    launch: int = 0  # how many launches came before it
    later: Counter[tuple[str, str]] = field(default_factory=Counter)  # signs of life, by kind and source

    @property
    def role(self) -> Role:
        return self.signature.role


def from_line(line: Line, signature: Signature | None, signatures: Signatures) -> Finding | None:
    """A line outside any traceback."""
    role = signature.role if signature else None
    if signature and role is Role.SYMPTOM:
        return Finding(line, signature)
    if signature and (role is Role.CLUE or (role is Role.CAUSE and "NCCL WARN" in line.text)):
        # NCCL has no level above WARN, so that is how it reports what stops it.
        return Finding(line, replace(signature, role=Role.CLUE), firm=False)
    if signature and signature.name == "debugging-hints":  # an excerpt may hold only what follows an error
        return Finding(line._replace(level=Level.PLAIN), _CUT_OFF, firm=False, vague=True)
    if signature and role is Role.ECHO and _RETRYING.search(line.text):  # a hang, if nothing else follows
        return Finding(line._replace(level=Level.WARNING), signature, firm=False)
    if SHRUGGED_OFF.search(line.text) or role is Role.NOISE:
        return None
    if "NCCL WARN" in line.text and not signature:
        return Finding(line, weigh(signatures, line.text), firm=False, vague=True)
    if line.level in (Level.INFO, Level.WARNING) and role is not Role.ECHO:
        if signature and role in (Role.CAUSE, Role.GENERIC) and _warns_of_the_end(line, signature):
            return Finding(line, replace(signature, role=Role.CLUE), firm=False)
        return None
    if signature and role in (Role.CAUSE, Role.GENERIC, Role.ECHO):
        return Finding(line, signature, firm=line.level is Level.ERROR or _is_prefixed_exception(line.text))
    if inner := inner_exception(line.text):
        finding = _from_exception(Raised(line._replace(text=inner), []), signatures)
        finding.firm = _is_prefixed_exception(line.text)
        return finding
    if "what():" in line.text:  # C++ aborts on it
        return Finding(line, weigh(signatures, line.text))
    if line.level is Level.ERROR or _SAYS_IT_FAILED.search(line.text):
        return Finding(line, weigh(signatures, line.text), firm=False, vague=True)
    return None


def _is_prefixed_exception(text: str) -> bool:
    """A tag comes before the exception, and not a sentence that quotes it."""
    inner = inner_exception(text)
    return inner is not None and text.removesuffix(inner).rstrip(": ").endswith(("]", ")", "|", ">"))


def _warns_of_the_end(line: Line, signature: Signature) -> bool:
    """Trainers report bad numbers as warnings, and other reasons so only when they say that they stop."""
    return signature.kind == "numerics" or bool(_GIVES_UP.search(line.text))


def from_traceback(traceback: Traceback, signatures: Signatures) -> Finding | None:
    """The most telling exception of a chain; of equals, the one that set off the others."""
    links = traceback.links
    if traceback.handled:
        return None
    findings = [_from_exception(link, signatures) for link in links]
    if findings[-1].role is Role.NOISE:
        return None
    caught_on_purpose = {
        index
        for index, link in enumerate(links[1:])
        if link.while_handling
        and _CONTROL_FLOW.match(links[index].head.text)
        and findings[index + 1].role in (Role.CAUSE, Role.FALLBACK)
    }
    # After an error of a known class, one that no signature knows is a wrapper or a failed clean-up.
    aftermath = {
        index
        for index, link in enumerate(links[1:], 1)
        if link.chained
        and findings[index].role is Role.FALLBACK
        and findings[index - 1].role is Role.ECHO
        and findings[index - 1].signature.kind != "unknown"
    }
    best = min(
        (finding for index, finding in enumerate(findings) if index not in caught_on_purpose | aftermath),
        key=lambda finding: _BEST_LINK.index(finding.role) if finding.role in _BEST_LINK else len(_BEST_LINK),
    )
    if top := traceback.top:
        best.reached_top = True
        if tuple(top.frames) != best.frames:
            best.frames = (*top.frames, *best.frames)
    best.firm = (best.reached_top or not traceback.after_warning) and not best.vague
    return best


def _from_exception(raised: Raised, signatures: Signatures) -> Finding:
    frames = tuple(raised.frames)
    if raised.cut_off:
        return Finding(raised.head, _CUT_OFF, frames, vague=True)
    line, signature = raised.head, signatures.match(raised.head.text, frames) or UNRECOGNISED
    if signature.role in (Role.DETAIL, Role.RESTART, Role.SUCCESS, Role.PROGRESS, Role.LAUNCH):
        signature = UNRECOGNISED
    if signature.role is Role.CLUE:
        signature = replace(signature, role=Role.CAUSE)  # raised, it needs no other proof
    if signature.role in (Role.CAUSE, Role.SYMPTOM, Role.NOISE, Role.EXIT):
        return Finding(line, signature, frames)
    matches = [(each, found) for each in raised.message if (found := signatures.match(each.text, frames))]
    vague = signature.role in (Role.GENERIC, Role.ECHO)
    for role in (Role.CAUSE, Role.CLUE, Role.ECHO) if vague else (Role.CAUSE,):
        if told := [match for match in matches if match[1].role is role]:
            if role is Role.ECHO:  # the catalogue lists the more telling echoes first
                told += [(line, signature)] if signature.role is role else []
                told.sort(key=lambda match: signatures.all.index(match[1]))
            return Finding(*told[0], frames)
    details = [each for each, found in matches if found.role is Role.DETAIL or is_exception(each.text)]
    details += [after for each, after in pairwise(raised.message) if each.text == "Last error:"]
    if vague and details:
        line = details[0]
    elif line.text.endswith(("raised:", "Error:", "Exception:")) and raised.message:
        line = next((each for each in raised.message if not _HEADING.search(each.text)), raised.message[0])
    if signature is UNRECOGNISED:
        signature = weigh(signatures, raised.head.text, frames, _context(raised))
    elif signature.role is Role.ECHO and signature.kind == "unknown":  # it may quote the other's error
        weighed = weigh(signatures, line.text.partition(" error ")[2])
        signature = signature if weighed is UNRECOGNISED else replace(weighed, role=Role.ECHO)
    return Finding(line, signature, frames)


def _context(raised: Raised) -> str:
    """The next lines of the message and the code that raised it, or in an excerpt the lines above."""
    lines = [each.text for each in raised.message[:_CONTEXT_LINES]]
    return " ".join([*lines, raised.statement])
