"""The failed tests of a JUnit XML file."""

import re
from collections.abc import Iterable, Iterator
from xml.etree import ElementTree

_START = re.compile(rb"\s*(?:<\?xml[^>]*>\s*)?(?:<!--.*?-->\s*)*<testsuites?[\s/>]", re.DOTALL)


def is_junit(start: bytes) -> bool:
    return _START.match(start[:2000]) is not None


def failed_tests(blocks: Iterable[bytes]) -> Iterator[tuple[str, str, str]]:
    """Each failed test's name, its failure message, and all its text. Damaged XML is one more failure."""
    parser: ElementTree.XMLPullParser[ElementTree.Element] = ElementTree.XMLPullParser(["end"])
    try:
        for block in blocks:
            parser.feed(block.decode(errors="replace"))  # as text: the declared encoding no longer holds
            for _, element in parser.read_events():  # type: ignore[misc]
                if isinstance(element, ElementTree.Element) and element.tag == "testcase":
                    yield from _failure(element)
                    element.clear()
        parser.close()
    except ElementTree.ParseError as error:
        yield "(file)", f"the XML is damaged or cut short: {error}", ""


def _failure(case: ElementTree.Element) -> Iterator[tuple[str, str, str]]:
    problems = [child for child in case if child.tag in ("failure", "error")]
    if problems:
        output = [child.text or "" for child in case if child.tag in ("system-out", "system-err")]
        told = [text for child in problems for text in (child.text, child.get("message")) if text]
        name = "::".join(filter(None, (case.get("classname"), case.get("name"))))
        yield name, problems[0].get("message") or problems[0].text or "", "\n".join(output + told)
