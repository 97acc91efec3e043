"""Measures Fusee beside XLA, and writes the performance page from such measurements."""

import argparse
import json
import sys
from pathlib import Path

from benchmarks import figures, page, suite


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    commands = top.add_subparsers(dest="command", required=True)

    run = commands.add_parser("run", help="measure programs on both compilers")
    run.add_argument("patterns", nargs="*", help="such as 'loops/*' or nbody; default: not large/*")
    run.add_argument("--device", choices=suite.PLATFORMS, default="cpu")
    run.add_argument("--passes", type=int, default=3, help="the figures are medians over them")
    run.add_argument("--hlo", type=Path, metavar="DIR", help="measure the *.hlo modules under DIR")
    run.add_argument("--timeout", type=float, default=600, help="seconds for each process")
    run.add_argument("--json", type=Path, metavar="FILE", help="write every pass to FILE")

    write = commands.add_parser("page", help="rewrite the performance page's tables and chart")
    write.add_argument("title", nargs="?", help="the section to add or replace")
    write.add_argument("files", nargs="*", type=Path, help="its measurements; none removes it")
    write.add_argument("--docs", type=Path, default=page.DOCS, metavar="DIR")
    return top


def run(options: argparse.Namespace) -> int:
    programs = suite.select(options.patterns, options.hlo)
    if not programs or options.passes < 1:
        raise ValueError("nothing to measure: no program matches, or there are no passes")
    results: list[figures.Json] = []
    document = {"size": options.device, "results": results}
    for turn in range(options.passes):
        for number, (name, source) in enumerate(programs.items()):
            # Neither compiler always has the machine first.
            swap = (turn + number) % 2 == 1
            results.append(suite.compare(name, source, options.device, options.timeout, swap))
            print(name, *results[-1]["failures"] or ["ok"], file=sys.stderr, flush=True)
            if options.json:
                options.json.write_text(json.dumps(document, indent=1) + "\n")
    print(page.section(figures.condense([document])))
    return int(any(result["failures"] for result in results))


def main() -> int:
    top = parser()
    options = top.parse_args()
    try:
        if options.command == "run":
            return run(options)
        documents = [json.loads(file.read_text()) for file in options.files]
        print(page.update(options.docs, options.title, documents))
    except KeyError as error:
        top.error(f"a file of measurements lacks {error}")
    except (OSError, ValueError) as error:
        top.error(str(error))
    return 0


if __name__ == "__main__":
    sys.exit(main())
