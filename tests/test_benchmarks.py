"""The benchmark command, on a tiny module, and the page that it writes."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).parent.parent
PAGE = "<!-- summary --><!-- /summary -->\nWords.\n<!-- tables --><!-- /tables -->\n"
MODULE = "HloModule m\nENTRY e {\n x = f32[4] parameter(0)\n ROOT y = f32[4] exponential(x)\n}\n"


def benchmarks(*arguments):
    command = [sys.executable, "-m", "benchmarks", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)


def result(name, theirs, ours, failures=()):
    def side(seconds):
        times = dict.fromkeys(("compile_s", "first_result_s", "run_s"), seconds)
        return times | {"peak_bytes": None, "device": "cpu", "jax_version": "1"}

    return {"name": name, "baseline": side(theirs), "platform": side(ours), "failures": failures}


def test_a_module_is_measured_on_both_compilers(tmp_path):
    (tmp_path / "tiny.hlo").write_text(MODULE)
    done = benchmarks("run", "--hlo", tmp_path, "--passes", "1", "--json", tmp_path / "out.json")
    assert done.returncode == 0, done.stderr
    [tiny] = json.loads((tmp_path / "out.json").read_text())["results"]
    assert "fusee" in tiny["platform"]["backend"] and "fusee" not in tiny["baseline"]["backend"]
    assert tiny["distance"] < 1e-6 and "`tiny`" in done.stdout


def test_the_page_shows_medians_losses_and_failures(tmp_path):
    results = [result("a/won", 8, ours) for ours in (1, 2, 50)]
    results += [result("a/lost", 1, 4), result("a/wrong", 9, 1, ["the results differ"])]
    (tmp_path / "in.json").write_text(json.dumps({"size": "cpu", "results": results}))
    (tmp_path / "performance.md").write_text(PAGE)
    done = benchmarks("page", "A machine", tmp_path / "in.json", "--docs", tmp_path)
    assert "| A machine | 1.00x | 1.00x | 1.00x |  | 1 of 2 |" in done.stdout, done.stderr
    page = (tmp_path / "performance.md").read_text()
    for part in ("Words.", "| 8000 | 2000 | 4.0x |", "**0.25x**", "| `a/wrong` | the results"):
        assert part in page
    dots = ElementTree.parse(tmp_path / "performance.svg").findall("{*}circle")
    assert [dot.get("class") for dot in dots] == ["gain", "loss"] * 3

    assert benchmarks("page", "--docs", tmp_path).returncode == 0
    assert (tmp_path / "performance.md").read_text() == page


def test_a_pattern_that_matches_nothing_is_refused():
    done = benchmarks("run", "no_such_program")
    assert done.returncode == 2 and "no program matches" in done.stderr
