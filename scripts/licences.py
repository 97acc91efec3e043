"""Checks the licence of each crate that Fusee is built from, and prints their notices.

The notices go into the wheel, since most of these licences ask that a binary carries them.
"""

import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

PERMISSIVE = {
    "0BSD",
    "Apache-2.0",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "BSL-1.0",
    "CC0-1.0",
    "ISC",
    "MIT",
    "MIT-0",
    "Unicode-3.0",
    "Unlicense",
    "Zlib",
}
NOTICE = re.compile("licen[cs]e|copying|copyright|notice", re.IGNORECASE)
PREFACE = """\
Fusee's library is built from the crates below. It also holds parts of Rust's standard library and
of LLVM's unwinder, which are under the Apache License, version 2.0: see LICENSE. Some crates ship
no text of the licence that they name. The MIT licence's is among those that follow the list.
"""

Crate = dict[str, Any]


def is_permissive(expression: str) -> bool:
    """Whether an SPDX expression can be met with permissive licences alone."""
    # An exception only grants more. Old manifests write a slash for OR.
    expression = re.sub(r" WITH [\w.-]+", "", expression).replace("/", " OR ")
    while group := re.search(r"\(([^()]*)\)", expression):
        expression = expression.replace(group[0], "MIT" if is_permissive(group[1]) else "other")
    choices = expression.split(" OR ")
    return any(all(name.strip() in PERMISSIVE for name in each.split(" AND ")) for each in choices)


def dependencies() -> list[Crate]:
    """The crates from outside the workspace that a build for this machine uses."""
    host = subprocess.check_output(["rustc", "--print", "host-tuple"], text=True).strip()
    command = ["cargo", "metadata", "--locked", "--format-version=1", f"--filter-platform={host}"]
    crates = json.loads(subprocess.check_output(command))["packages"]
    return [crate for crate in crates if crate["source"]]


def notices(crates: list[Crate]) -> str:
    """A line for each crate, then each text that any of them ships, once."""
    lines, holders = [PREFACE], defaultdict(list)
    for crate in crates:
        name = f"{crate['name']} {crate['version']}"
        # A crate with no licence file may give its copyright at the head of its source.
        source = Path(crate["targets"][0]["src_path"]).read_text("utf-8", "replace")
        copyrights = re.findall(r"^// *(Copyright .*)", source, re.MULTILINE)
        origin = [crate["license"], *copyrights, *crate["authors"], crate["repository"]]
        lines.append(f"{name}: {', '.join(filter(None, origin))}")
        for path in sorted(Path(crate["manifest_path"]).parent.iterdir()):
            if path.is_file() and NOTICE.match(path.name):
                holders[path.read_text("utf-8", "replace").strip()].append(name)
    for text, names in holders.items():
        lines.append(f"\n{'=' * 100}\nFrom {', '.join(names)}\n\n{text}")
    return "\n".join(lines) + "\n"


def main() -> None:
    """Exits with an error that names the crates whose licences are not permissive, if any."""
    crates = dependencies()
    if refused := [crate for crate in crates if not is_permissive(crate["license"] or "")]:
        names = (f"{crate['name']} ({crate['license'] or 'none'})" for crate in refused)
        sys.exit(f"error: these crates have no permissive licence: {', '.join(names)}")
    sys.stdout.buffer.write(notices(crates).encode())


if __name__ == "__main__":
    main()
