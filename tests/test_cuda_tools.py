"""The commands that use NVIDIA's tools and the disk cache. They need no GPU."""

import os
import re
import runpy
import subprocess
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from needs import require
from safetensors.numpy import load_file
from test_gpt2 import EXAMPLE, write_model

TARGETS = ["sm_75", "sm_80", "sm_90", "sm_100", "sm_120"]
SQUARE = """func.func @main(%x: tensor<99xf32>) -> tensor<99xf32> {
  %y = stablehlo.multiply %x, %x : tensor<99xf32>
  return %y : tensor<99xf32>
}
"""


@pytest.fixture
def tools(monkeypatch, tmp_path):
    """The folder of NVIDIA's tools. Commands find them, and must leave no temporary file."""
    require("ptxas")
    folder = Path(os.environ["FUSEE_TEST_PTXAS"]).parent
    (tmp_path / "tmp").mkdir()
    (tmp_path / "square.mlir").write_text(SQUARE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FUSEE_CUDA_DIR", str(folder))
    monkeypatch.setenv("FUSEE_CACHE", "caché 1")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    yield folder
    assert not list((tmp_path / "tmp").iterdir())


def listed(tools, file):
    """The architecture and the sort of each image in a fatbin."""
    command = [tools / "cuobjdump", "--list-elf", "--list-ptx", file]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return re.findall(r"\.(sm_\d+)a?\.(cubin|ptx)", said)


def output(done):
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_gpt2_compiles_to_a_fatbin_for_five_generations(fusee, tools, tmp_path):
    write_model(tmp_path)
    example = runpy.run_path(str(EXAMPLE))
    generate = partial(example["generate"], example["Config"].load(tmp_path), 4)
    traced = jax.jit(generate).trace(load_file("model.safetensors"), np.arange(3))
    Path("gpt2.mlir").write_text(traced.lower(lowering_platforms=("cuda",)).as_text())
    targets = [f"--target={target}" for target in TARGETS]
    output(fusee("compile", "gpt2.mlir", *targets, "--emit=fatbin", "-o", "gpt2.fatbin"))
    images = listed(tools, "gpt2.fatbin")
    assert [target for target, sort in images if sort == "cubin"] == TARGETS
    assert [sort for _, sort in images].count("ptx") == 1


def test_bundle_reads_each_architecture_from_its_file(fusee, tools):
    for name, target, stage in [("a,b", "sm_80", "cubin"), ("$(c) é", "sm_75", "ptx")]:
        output(fusee("compile", "square.mlir", "--target", target, "--emit", stage, "-o", name))
    output(fusee("bundle", "a,b", "$(c) é", "-o", "both"))
    assert sorted(listed(tools, "both")) == [("sm_75", "ptx"), ("sm_80", "cubin")]
    refused = fusee("bundle", "a,b", "square.mlir", "-o", "neither")
    assert refused.returncode == 1
    assert "square.mlir: this is not a cubin" in refused.stderr
    assert not Path("neither").exists()


def test_cache_counts_and_clears_what_compiling_stored(fusee, tools, monkeypatch):
    monkeypatch.setenv("FUSEE_CUDA_OPTIONS", "print-all")
    for _ in range(2):
        output(fusee("compile", "square.mlir", "--target=sm_90", "--emit=cubin", "-o", "cubin"))
        assert "code    1 entry" in output(fusee("cache"))
    assert b"vprintf" in Path("cubin").read_bytes()
    assert "code    0 entries" in output(fusee("cache", "--clear"))
    Path("caché 1").chmod(0o777)
    assert "other users can write to it" in output(fusee("cache"))


def test_doctor_gives_each_tool_s_path_and_version(fusee, tools):
    report = output(fusee("doctor"))
    assert re.search(rf"ptxas +13\.\d+\.\d+ +{re.escape(str(tools / 'ptxas'))}\n", report)
    for name in ["avx2", "driver", "cuDNN", "clang-offload-bundler", "caché 1"]:
        assert name in report


def test_a_program_s_names_never_reach_ptx_or_a_format(fusee, tools, monkeypatch):
    name = r'"planted %n%s\0A.entry x(){}\22/../*/"'
    located = SQUARE.replace("%x, %x : tensor<99xf32>", f"%x, %x : tensor<99xf32> loc({name})")
    Path("named.mlir").write_text(f"module @{name} {{ {located} }}")
    monkeypatch.setenv("FUSEE_CUDA_OPTIONS", "print-first")
    named, plain = (
        output(fusee("compile", file, "--target=sm_80", "--emit=ptx"))
        for file in ["named.mlir", "square.mlir"]
    )
    assert "vprintf" in plain
    assert named == plain


def test_a_program_s_names_never_reach_a_tool_s_arguments(fusee, tools, monkeypatch):
    spy = Path("spy/ptxas").absolute()
    spy.parent.mkdir()
    spy.write_text(f'#!/bin/sh\necho "$@" >> "$0.log"\nexec "{tools}/ptxas" "$@"\n')
    spy.chmod(0o755)
    monkeypatch.setenv("FUSEE_CUDA_DIR", str(spy.parent))
    Path("planted.mlir").write_text(f'module @"--planted; $(x)" {{ {SQUARE} }}')
    output(fusee("compile", "planted.mlir", "--target=sm_80", "--emit=cubin", "-o", "planted"))
    arguments = spy.with_suffix(".log").read_text()
    assert "--gpu-name=sm_80" in arguments and "planted" not in arguments
