"""The failed tests of a JUnit XML file."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Literal, cast
from xml.etree.ElementTree import Element, ParseError, XMLPullParser

_LONGEST_PROLOGUE = 4 << 20  # bytes of comments before the root element
_SUITES = ("testsuite", "testsuites")


def recognise_junit(blocks: Iterator[bytes]) -> tuple[bool, Iterator[bytes]]:
    """Whether the root element is a test suite, and all the blocks again."""
    taken: list[bytes] = []

    def start() -> Iterator[bytes]:
        for block in blocks:
            taken.append(block)
            yield block
            if sum(map(len, taken)) > _LONGEST_PROLOGUE:
                return

    try:
        is_junit = _name(next(_elements(start(), "start"))) in _SUITES
    except ParseError:
        is_junit = False
    return is_junit, itertools.chain(taken, blocks)


def failed_tests(blocks: Iterable[bytes]) -> Iterator[tuple[str, str, str]]:
    """Each failed test's name, its failure message, and all its text. Damaged XML is one more failure."""
    try:
        for element in _elements(blocks, "end"):
            if _name(element) in ("testcase", *_SUITES):  # a suite that cannot start has an error of its own
                yield from _failure(element)
                element.clear()
    except ParseError as error:
        yield "(file)", f"the XML is damaged or cut short: {error}", ""


def _elements(blocks: Iterable[bytes], event: Literal["start", "end"]) -> Iterator[Element]:
    parser: XMLPullParser[Element] = XMLPullParser([event])
    held, unfinished, started = bytearray(), 0, False
    for block in itertools.chain(blocks, [None]):
        if block is not None:
            held += block if started else block.lstrip()
            started = started or bool(held)
            # Expat before 2.6 reads an unfinished token anew at each feed, so the feeds double meanwhile.
            if len(held) < unfinished:
                continue
        parser.feed(held.decode(errors="replace"))  # as text: the declared encoding no longer holds
        unfinished += len(held)
        held.clear()
        for _, element in cast(Iterator[tuple[str, Element]], parser.read_events()):
            unfinished = 0
            yield element
    parser.close()
    yield from (element for _, element in cast(Iterator[tuple[str, Element]], parser.read_events()))


def _name(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _failure(case: Element) -> Iterator[tuple[str, str, str]]:
    problems = [child for child in case if _name(child) in ("failure", "error")]
    if problems:
        output = [child.text or "" for child in case if _name(child) in ("system-out", "system-err")]
        told = [text for child in problems for text in (child.text, child.get("message")) if text]
        name = "::".join(filter(None, (case.get("classname"), case.get("name"))))
        yield name, problems[0].get("message") or problems[0].text or "", "\n".join(output + told)
