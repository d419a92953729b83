"""Scores triage on a folder of logs with a labels.tsv (columns: file, class, cause).

A log counts as right when the class is the label's and the cause line contains the label's text.
Exits with 1 below 90%, or if a healthy log is flagged.
"""

import argparse
import csv
import sys
from pathlib import Path

from titancheck.triage.engine import diagnose_file

TARGET = 0.90


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    if not (folder / "labels.tsv").is_file():
        parser.error(f"{folder} has no labels.tsv")
    with (folder / "labels.tsv").open(encoding="utf-8-sig", newline="") as file:
        labels = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    right = right_class = flagged = 0
    for label in labels:
        diagnosis = diagnose_file(folder / label["file"])
        same_class = diagnosis.kind == label["class"]
        right_class += same_class
        flagged += label["class"] == "none" and diagnosis.failed
        if same_class and label["cause"] in diagnosis.cause:
            right += 1
        else:
            print(f"{label['file']}\n  label  {label['class']}: {label['cause']}")
            print(f"  triage {diagnosis.kind}: {diagnosis.cause[:200]} ({diagnosis.signature})")
    healthy = sum(label["class"] == "none" for label in labels)
    print(f"class and cause right: {right} of {len(labels)}; class right: {right_class}")
    print(f"healthy logs flagged: {flagged} of {healthy}")
    return int(not labels or flagged > 0 or right < TARGET * len(labels))


if __name__ == "__main__":
    sys.exit(main())
