"""`fusee bisect` names the rewrite that changes a result, and a setting turns its pass off."""

import numpy as np
import pytest

# The two products are equal when both are rounded, and differ when one is part of an `fma`.
CANCELS = """func.func @main(%x: tensor<64xf32>) -> tensor<64xf32> {
  %y = stablehlo.optimization_barrier %x : tensor<64xf32>
  %square = stablehlo.multiply %x, %x : tensor<64xf32>
  %same = stablehlo.multiply %y, %y : tensor<64xf32>
  %negative = stablehlo.negate %same : tensor<64xf32>
  %nothing = stablehlo.add %square, %negative : tensor<64xf32>
  return %nothing : tensor<64xf32>
}
"""


@pytest.fixture
def program(tmp_path):
    path = tmp_path / "cancels.mlir"
    path.write_text(CANCELS)
    return path


def test_the_pass_and_the_line_are_named(fusee, program):
    done = fusee("bisect", program)
    assert done.returncode == 1
    assert f"the pass `contraction` changes add at {program}:6" in done.stdout


def test_without_that_pass_the_results_agree(fusee, program, monkeypatch):
    monkeypatch.setenv("FUSEE_DISABLE", "merging, contraction")
    done = fusee("bisect", program)
    assert (done.returncode, done.stdout) == (0, "The results agree with the reference's.\n")


@pytest.mark.parametrize("command", ["compile", "explain"])
def test_the_plan_that_is_shown_leaves_that_pass_out(fusee, program, monkeypatch, command):
    assert "fma(" in fusee(command, program).stdout
    monkeypatch.setenv("FUSEE_DISABLE", "contraction")
    shown = fusee(command, program).stdout
    assert "add(" in shown and "fma(" not in shown


def test_a_difference_is_followed_from_the_infeed_to_the_outfeed(fusee, tmp_path):
    (tmp_path / "fed.hlo").write_text("""ENTRY e {
      t = token[] after-all()
      a = (f32[64], token[]) infeed(t)
      x = get-tuple-element(a), index=0
      y = opt-barrier(x)
      nothing = add(multiply(x, x), negate(multiply(y, y)))
      done = token[] outfeed(nothing, t)
    }""")
    np.save(tmp_path / "x.npy", np.linspace(0, 1, 64, dtype=np.float32))
    said = fusee("bisect", tmp_path / "fed.hlo", "--infeed", tmp_path / "x.npy").stdout
    assert said.startswith("outfeed 0, element") and "the pass `contraction`" in said


def test_an_unknown_pass_is_refused_with_the_known_ones(fusee, program, monkeypatch):
    monkeypatch.setenv("FUSEE_DISABLE", "fusion")
    done = fusee("bisect", program)
    assert done.returncode == 1
    assert "`fusion` is not one of the passes arithmetic," in done.stderr
