"""Prints the number of test cases that passed and failed in the last `meson test` of each given build folder."""

import json
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any


def count_cases(result: dict[str, Any]) -> Counter[str]:
    """Reads the closing lines of Catch2 or unittest. Any other program, or one that crashed, is a single case."""
    if result["result"] == "SKIP":
        return Counter(skipped=1)
    output = result.get("stdout", "") + result.get("stderr", "")

    def number(pattern: str) -> int:
        return sum(int(digits) for digits in re.findall(pattern, output, re.MULTILINE))

    total = number(r"(?:^All tests passed \(.* in|^test cases:|^Ran) +(\d+)")
    failed = number(r"^test cases:.* (\d+) failed$") + number(r"^FAILED .*failures=(\d+)")
    failed += number(r"^FAILED .*errors=(\d+)")
    skipped = number(r"^(?:OK|FAILED) .*skipped=(\d+)") + number(r"^test cases:.* (\d+) skipped")
    if result["result"] != "OK":
        failed = max(failed, 1)
    elif "No tests ran" not in output:
        total = max(total, 1)
    return Counter(passed=max(total - failed - skipped, 0), failed=failed, skipped=skipped)


def main(folders: list[str]) -> int:
    counts: Counter[str] = Counter()
    for folder in folders:
        log = Path(folder, "meson-logs", "testlog.json")
        results = log.read_text().splitlines() if log.exists() else []
        if not results:
            print(f"No test ran in {folder}.")
            counts["failed"] += 1
        for line in results:
            counts += count_cases(json.loads(line))
    skipped = f", {counts['skipped']} skipped" if counts["skipped"] else ""
    print(f"{counts['passed']} passed, {counts['failed']} failed{skipped}")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
