"""The `fusee` command's output and exit status."""

from pathlib import Path

import jax
import pytest

PROGRAMS = Path(__file__).parent.parent / "crates/fusee-import/tests/import/programs"
NEGATE = """func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = stablehlo.negate %x : tensor<2xf32>
  return %y : tensor<2xf32>
}
"""


def case(expected):
    return f"""func.func @main() {{
  %x = stablehlo.constant dense<[1, 2]> : tensor<2xi32>
  %y = stablehlo.add %x, %x : tensor<2xi32>
  check.expect_eq_const %y, dense<{expected}> : tensor<2xi32>
  return
}}
"""


@pytest.fixture
def write(tmp_path):
    def write(text):
        path = tmp_path / "program.mlir"
        path.write_text(text)
        return path

    return write


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_check_counts_cases_and_points_to_the_failure(fusee, write, device):
    path = write("// -----\n".join([case([2, 4]), case([2, 5]), NEGATE]))
    done = fusee("check", "--device", device, path)
    assert done.returncode == 1
    assert done.stdout.splitlines() == [
        f"FAILED {path}, case 2: element 1 is 4, not 5 (1 of 2 differ) (at {path}:11)",
        "1 passed, 1 failed, 1 skipped",
    ]


def test_check_fails_a_file_that_holds_nothing(fusee, write):
    done = fusee("check", write("// Nothing was saved.\n"))
    assert done.returncode == 1 and "holds no program" in done.stdout


def test_the_readers_own_programs_pass_when_compiled(fusee):
    done = fusee("check", *PROGRAMS.iterdir())
    assert done.returncode == 0, done.stdout
    assert done.stdout.endswith(" passed, 0 failed, 0 skipped\n")


def test_compile_shows_each_stage(fusee, write, tmp_path):
    path = write(NEGATE)
    assert "negate(%0)" in fusee("compile", path, "--emit", "graph").stdout
    for target in ["cpu", "sm_90"]:
        done = fusee("compile", path, "--emit", "plan", "--target", target, "-o", tmp_path / target)
        assert (done.returncode, done.stdout) == (0, "")
        assert "negate" in (tmp_path / target).read_text()
        assert (
            fusee("compile", path, "--emit", "kernels", "--target", target).stdout[:7] == "kernel0"
        )
    listing = fusee("compile", path, "--emit", "asm").stdout
    assert "xor" in listing and listing.split()[-1] == "ret"
    assert ".target sm_80" in fusee("compile", path, "--emit", "ptx", "--target", "sm_80").stdout


def test_refused_input_gives_status_1(fusee, write, tmp_path):
    done = fusee("compile", write(NEGATE.replace("negate %x", "negate %z")))
    assert done.returncode == 1
    assert "program.mlir:2:25: %z is not defined" in done.stderr
    done = fusee("compile", tmp_path / "absent.mlir")
    assert done.returncode == 1
    assert done.stderr.startswith("error: cannot read")


@pytest.mark.parametrize("version", [0, 6])
def test_bytecode_that_is_not_portable_is_refused_with_a_remedy(fusee, tmp_path, version):
    function, path = jax.jit(lambda: jax.numpy.arange(3) * 2), tmp_path / "program.bc"
    with path.open("wb") as file:
        function.lower().compiler_ir().operation.write_bytecode(file, version)
    done = fusee("run", path)
    assert done.returncode == 1
    assert "`func` dialect" in done.stderr and "mlir_module_serialized" in done.stderr
    path.write_bytes(jax.export.export(function)().mlir_module_serialized)
    assert fusee("run", path).stdout == "result 0: i32[3] 0 2 4\n"


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["check"],
        ["compile", "x", "--target", "tpu"],
        ["compile", "x", "--emit", "cubin"],
        ["compile", "x", "--emit", "ptx", "--target", "sm_80", "--target", "sm_90"],
        ["run", "x", "--arg", "a.npy", "--random", "1"],
        ["bench", "x", "--calls", "0"],
    ],
)
def test_wrong_usage_gives_status_2(fusee, arguments):
    assert fusee(*arguments).returncode == 2
