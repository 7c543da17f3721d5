"""gains.py KVMLAT DIR: compares the predicted gain of a remedy with the measured one.

DIR holds a recording NAME-before for each fault, and NAME-after with the report's first remedy applied.
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

TOLERANCE = 0.25


def reported_vm(kvmlat: str, recording: Path, *flags: str) -> dict[str, Any]:
    command = [kvmlat, "report", str(recording), "--format", "json", *flags]
    vm: dict[str, Any] = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)["vms"][0]
    return vm


def worst_ns(kvmlat: str, recording: Path) -> int:
    return int(reported_vm(kvmlat, recording)["latency"][0]["max_ns"])


def check(kvmlat: str, before: Path) -> bool:
    name = before.name.removesuffix("-before")
    before_ns = worst_ns(kvmlat, before)
    after_ns = worst_ns(kvmlat, before.with_name(f"{name}-after"))
    # Only spikes get advice, and a late wake-up stays under the usual threshold.
    advice = reported_vm(kvmlat, before, "--threshold", f"{before_ns // 2}ns")["advice"]
    predicting = next((one for one in advice if one.get("worst_without_ns") is not None), None)
    if predicting is None or after_ns >= before_ns:
        print(f"lab: {name}: the report predicts no gain, or the remedy has none", file=sys.stderr)
        return False
    predicted_ns = int(predicting["worst_without_ns"])
    error = abs(after_ns - predicted_ns) / (before_ns - after_ns)
    figures = f"{before_ns} ns before, {predicted_ns} predicted, {after_ns} after"
    print(f"lab: {name} ({predicting['id']}): {figures}; the gain is {error:.0%} off", file=sys.stderr)
    return error <= TOLERANCE


def main() -> None:
    kvmlat, out = sys.argv[1:]
    results = [check(kvmlat, before) for before in sorted(Path(out).glob("*-before"))]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
