"""Rewrites the table of settings in docs/reference.md from the code."""

import re
from dataclasses import fields
from pathlib import Path

from titancheck.plan.settings import Settings

PAGE = Path(__file__).parents[1] / "docs/reference.md"


def current(page: str) -> str:
    rows = ["| setting | default | meaning |", "|---|---|---|"]
    for setting in fields(Settings):
        default = (
            "" if setting.default in (None, ()) else f"`{str(setting.default).lower().removesuffix('.0')}`"
        )
        rows.append(f"| `{setting.name}` | {default} | {setting.metadata['help']} |")
    return re.sub(
        r"(?s)(?<=<!-- settings -->\n).*(?=<!-- /settings -->)", lambda _: "\n".join(rows) + "\n", page
    )


if __name__ == "__main__":
    PAGE.write_text(current(PAGE.read_text("utf-8")), "utf-8")
