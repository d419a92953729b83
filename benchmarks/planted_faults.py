"""Which check catches each silent fault, beside the exit code alone and the printed loss alone.

python benchmarks/planted_faults.py [NAME...]
"""

import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))
from planting import FAULTS, case_for, copy_of_trainer, run_cases

VISIBLE = 0.01  # a loss curve that is off by less looks the same in a log


def losses(case):
    return case["checks"]["completes"]["data"]["curves"]["case"]["values"]


def exit_codes(folder, name):
    files = (folder / "out" / name / "runs/run-1").glob("rank*.jsonl")
    return [json.loads(file.read_text().splitlines()[-1]).get("code", 1) for file in files]


def main(names):
    missed = []
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        _, healthy = run_cases(folder, [case_for(name, []) for name in names], command=("baseline", "record"))
        cases = [
            case_for(name, ["all"], copy_of_trainer(folder / name, FAULTS[name]["edits"])) for name in names
        ]
        _, faulty = run_cases(folder, cases, "--no-cache")
        print("| fault | exit code | printed loss | caught by |\n|---|---|---|---|")
        for name in names:
            caught = {
                key: one["detail"] for key, one in faulty[name]["checks"].items() if one["status"] == "failed"
            }
            pairs = zip(losses(faulty[name]), losses(healthy[name]), strict=True)
            off = max(abs(found / wanted - 1) for found, wanted in pairs)
            by_exit = "caught" if any(exit_codes(folder, name)) else "missed"
            by_loss = f"{'caught' if off > VISIBLE else 'missed'} ({off:.3%} off)"
            print(f"| {FAULTS[name]['what']} | {by_exit} | {by_loss} | {', '.join(caught) or 'MISSED'} |")
            if FAULTS[name]["says"] not in caught.get(FAULTS[name]["check"], ""):
                missed.append(f"{name}: {faulty[name]['checks'][FAULTS[name]['check']]['detail']}")
    print(f"\n{len(names) - len(missed)} of {len(names)} caught by the expected check, in the expected words")
    print("\n".join(missed))
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(FAULTS)))
