#!/usr/bin/env python3
"""Plants each bug of conformance/planted-bugs.toml in a copy of the tree, and expects its check to fail."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Always the same place, so that builds stay incremental.
COPY = ROOT / "target" / "planted"
HUNG_AFTER_SECONDS = 90


@dataclass(frozen=True)
class Bug:
    name: str
    file: str
    old: str
    new: str
    check: str

    def planted_in(self, source: str) -> str:
        pattern = r"\s*".join(map(re.escape, "".join(self.old.split())))
        planted, count = re.subn(pattern, lambda _: self.new, source)
        if count != 1:
            sys.exit(f"{self.name}: its `old` text occurs {count} times in {self.file}")
        return planted


def copy_tree() -> None:
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(listing, cwd=ROOT, text=True).split("\0")
    for folder in COPY.glob("*/"):
        for old in folder.rglob("*.rs") if folder.name != "target" else []:
            if str(old.relative_to(COPY)) not in names:
                old.unlink()
    for name in names:
        source, copy = ROOT / name, COPY / name
        if source.is_symlink():
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.unlink(missing_ok=True)
            copy.symlink_to(source.readlink())
        elif source.is_file() and not (copy.exists() and copy.read_bytes() == source.read_bytes()):
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, copy)


def outcome(check: str) -> str:
    """Builds and runs a check in the copy: 'passes', 'fails' or 'hangs'."""
    layer, *filters = check.split()
    if layer == "loom":
        build, run = ["scripts/loom", "--no-run"], ["scripts/loom", *filters]
    else:
        build = ["cargo", "build", "-p", "greenroom-conformance"]
        seeds = "24" if layer == "suite" else "200"
        run = ["target/debug/greenroom-conformance", layer, "--backend=sim", f"--seeds={seeds}", *filters]
    environment = {**os.environ, "CARGO_TARGET_DIR": "target", "RUST_BACKTRACE": "0"}
    built = subprocess.run(build, cwd=COPY, env=environment, capture_output=True, text=True, check=False)
    if built.returncode != 0:
        sys.exit(built.stderr)
    timed = ["timeout", "--kill-after=5", str(HUNG_AFTER_SECONDS), *run]
    status = subprocess.run(timed, cwd=COPY, env=environment, capture_output=True, check=False).returncode
    return {0: "passes", 124: "hangs"}.get(status, "fails")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="plant only the bugs whose name has this")
    parser.add_argument("--dry-run", action="store_true", help="only check that each bug still fits the code")
    arguments = parser.parse_args()

    listed = tomllib.loads((ROOT / "conformance" / "planted-bugs.toml").read_text())["bug"]
    bugs = [Bug(**bug) for bug in listed if arguments.filter in bug["name"]]
    planted = {bug: bug.planted_in((ROOT / bug.file).read_text()) for bug in bugs}
    if arguments.dry_run:
        print(f"{len(bugs)} bugs fit the code")
        return 0

    copy_tree()
    for check in sorted({bug.check for bug in bugs}):
        if (result := outcome(check)) != "passes":
            sys.exit(f"`{check}` {result} with no bug planted")
    missed = 0
    for bug, source in planted.items():
        file = COPY / bug.file
        original = file.read_text()
        file.write_text(source)
        result = outcome(bug.check)
        file.write_text(original)
        missed += result == "passes"
        print(f"{'MISSED' if result == 'passes' else 'caught'}: {bug.name}: `{bug.check}` {result}", flush=True)
    print(f"{len(bugs) - missed} caught, {missed} missed")
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
