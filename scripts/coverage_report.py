"""Combines the line coverage of titancheck that build.sh measured into REPORTS/coverage/."""

import sys
from pathlib import Path

import coverage

if __name__ == "__main__":
    reports = Path(sys.argv[1])
    if parts := [str(path) for path in reports.glob(".coverage.*")]:  # none if no suite could start
        measured = coverage.Coverage(data_file=reports / ".coverage")
        measured.combine(parts)
        percent = measured.html_report(directory=str(reports / "coverage"), title="titancheck")
        measured.xml_report(outfile=str(reports / "coverage" / "coverage.xml"))
        print(f"coverage of titancheck: {percent:.0f}%")
