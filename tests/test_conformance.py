"""Outside suites, from the folder that FUSEE_CONFORMANCE names: see docs/testing.md."""

import os
import platform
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

# The order of a sum, and so which checks it meets, depends on the vector width. These have 8 lanes.
ISA = os.environ.get("FUSEE_TEST_ISA", "neon" if platform.machine() == "aarch64" else "avx2")
# One file in this many is checked.
EVERY = int(os.environ.get("FUSEE_TEST_EVERY", "1"))

# The files of `testdata` that fail, by cause. Their expected values are from one run of XLA.
FAIL_EVERYWHERE = [
    # It demands that NaN equals NaN.
    "top_k_float32_5_chlo",
    # The expected value is itself further from the exact one than the check allows.
    "cosh_float32_20_20_chlo",
    "sinh_float32_20_20_chlo",
    "pow_complex64_20_30_complex64_20_30",
    "sin_complex64_20_20",
    # Sums that cancel are checked to 3 ULPs, which only the same algorithm can meet.
    "fft_*_14_15_16_17",
]
FAIL_WHEN_COMPILED = [
    # The same, for sums that kernels fuse with their products or keep in f32.
    "conv_general_dilated_float32_2_3_9_float32_12_1_3",
    "cumsum_bfloat16_8_9",
    # Fusing multiplies with adds moves the result 5 ULPs.
    "random_gamma_float64_3_chlo",
]
KNOWN_FAILURES = {"cpu": FAIL_EVERYWHERE + FAIL_WHEN_COMPILED, "reference": FAIL_EVERYWHERE}


@pytest.fixture(scope="module")
def suites(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stablehlo")
    for name in ["interpret", "testdata"]:
        with tarfile.open(Path(FOLDER, "stablehlo", f"{name}.tar.xz")) as archive:
            archive.extractall(folder, filter="data")
    return folder


def is_known(failure, device):
    name = Path(failure.split(", case")[0]).stem
    misses = ": element " in failure
    return misses and any(fnmatch(name, pattern) for pattern in KNOWN_FAILURES[device])


@pytest.mark.parametrize("device", KNOWN_FAILURES)
@pytest.mark.parametrize(
    ("files", "cases"),
    [("interpret/**/*.mlir", 509), ("testdata/*.mlir", 1723), ("testdata/quantized/*.mlir", 141)],
)
def test_stablehlo(fusee, suites, capsys, monkeypatch, device, files, cases):
    monkeypatch.setenv("FUSEE_CPU_ISA", ISA)
    done = fusee("check", "--device", device, *sorted(suites.glob(files))[::EVERY])
    assert done.stderr == ""
    *failures, summary = done.stdout.splitlines()
    with capsys.disabled():
        print(f"\n{files} on {device}: {summary}")
    passed, failed, _ = map(int, re.findall(r"\d+", summary))
    assert passed + failed == cases if EVERY == 1 else passed > 0
    assert [line for line in failures if not is_known(line, device)] == []


# The modules that XLA parses and that are refused, by cause.
REFUSED_HLO = {
    "declares (f32[1,4,5])": 2,
    "the side input f16[32] is not of the result's shape": 1,
    "shapes that are not known in advance": 1,
}


# One process compiles them all, since starting Python takes longer than reading a module.
READ_EACH = """
import os, sys
from fusee.__main__ import main
for path in sys.argv[1:]:
    os.environ.pop("FUSEE_CUDA_DIR", None)
    sys.argv = ["fusee", "compile", path, "--emit", "graph", "-o", os.devnull]
    main()
"""


def test_hlo_modules_are_read(tmp_path):
    for name in ["models", "unit", "legacy"]:
        with tarfile.open(Path(FOLDER, "hlo", f"{name}.tar.xz")) as archive:
            archive.extractall(tmp_path, filter="data")
    paths = []
    for row in Path(FOLDER, "hlo", "index.tsv").read_text().splitlines()[1:]:
        file, number, verdict, *_ = row.split("\t")
        parts = re.split(r"(?m)^// -----.*\n", (tmp_path / file).read_text())
        modules = [part for part in parts if re.search(r"(?m)^\s*[^/\s]", part)]
        if verdict == "ok":
            paths.append(tmp_path / f"{file}.{number}")
            paths[-1].write_text(modules[int(number)])
    assert len(paths) == 638
    done = subprocess.run([sys.executable, "-c", READ_EACH, *paths], capture_output=True, text=True)
    failures = done.stderr.splitlines()
    assert done.returncode == 0, failures
    found = {cause: sum(cause in line for line in failures) for cause in REFUSED_HLO}
    assert (found, len(failures)) == (REFUSED_HLO, sum(REFUSED_HLO.values())), failures


def test_a_sample_of_jaxs_harnesses():
    command = [sys.executable, Path(FOLDER, "harnesses.py"), "--platform", "fusee"]
    done = subprocess.run([*command, "--per-group", "1"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
