"""Outside suites, from the folder that FUSEE_CONFORMANCE names: see docs/testing.md."""

import os
import re
import subprocess
import sys
import tarfile
from fnmatch import fnmatch
from pathlib import Path

import pytest

FOLDER = os.environ.get("FUSEE_CONFORMANCE")
pytestmark = pytest.mark.skipif(
    not FOLDER, reason="FUSEE_CONFORMANCE is unset, so StableHLO's and JAX's suites are left out"
)

# The files of `testdata` that may fail, by cause. Their expected values are one run of XLA's.
KNOWN_FAILURES = {
    "it demands that NaN equals NaN": ["top_k_float32_5_chlo"],
}


@pytest.fixture(scope="module")
def suites(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stablehlo")
    for name in ["interpret", "testdata"]:
        with tarfile.open(Path(FOLDER, "stablehlo", f"{name}.tar.xz")) as archive:
            archive.extractall(folder, filter="data")
    return folder


def is_known(name):
    return any(fnmatch(name, pattern) for names in KNOWN_FAILURES.values() for pattern in names)


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize(
    ("files", "cases"),
    [("interpret/**/*.mlir", 471), ("testdata/*.mlir", 1723), ("testdata/quantized/*.mlir", 141)],
)
def test_stablehlo(fusee, suites, capsys, device, files, cases):
    done = fusee("check", "--device", device, *sorted(suites.glob(files)))
    assert done.stderr == ""
    *failures, summary = done.stdout.splitlines()
    with capsys.disabled():
        print(f"\n{files} on {device}: {summary}")
    passed, failed, _ = map(int, re.findall(r"\d+", summary))
    assert passed + failed == cases
    assert [line for line in failures if not is_known(Path(line.split(", case")[0]).stem)] == []


def test_a_sample_of_jaxs_harnesses():
    command = [sys.executable, Path(FOLDER, "harnesses.py"), "--platform", "fusee"]
    done = subprocess.run([*command, "--per-group", "2"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
