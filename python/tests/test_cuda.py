"""The settings of the CUDA toolchain, as a user of JAX meets them."""

import pytest

pytestmark = pytest.mark.usefixtures("on_gpu")

SCRIPT = """
    import os
    os.dup2(1, 2)
    x = np.arange(1, 4, dtype=np.float32)
    print("right" if jax.jit(lambda x: x * x + 0.5)(x).tolist() == [1.5, 4.5, 9.5] else "wrong")
    print("right" if jax.jit(lambda x: x - 1)(x).tolist() == [0, 1, 2] else "wrong")
"""


def test_a_ptxas_that_is_too_old_leads_to_the_driver(python, tmp_path):
    (tmp_path / "ptxas").write_text("#!/bin/sh\necho 'release 11.2, V11.2.152'\n")
    (tmp_path / "ptxas").chmod(0o700)
    said = python(SCRIPT, FUSEE_CUDA_DIR=tmp_path, FUSEE_CUDA_OPTIONS="ptxas", FUSEE_CACHE="off")
    assert said.count("left to the driver") == said.count("too old") == 1
    assert said.split().count("right") == 2


@pytest.mark.parametrize("threads", ["first", "all"])
def test_kernels_print_what_they_store(python, threads):
    said = python(SCRIPT, FUSEE_CUDA_OPTIONS=f"print-{threads}", FUSEE_CACHE="off")
    assert "kernel0 block 0 thread 0: argument 1 at byte 0 = 1.5\n" in said
    assert ("at byte 8 = 9.5\n" in said) == (threads == "all")
    assert said.split().count("right") == 2


def test_the_cache_serves_the_next_process_and_survives_damage(python, tmp_path):
    def entries():
        assert python(SCRIPT, FUSEE_CACHE=tmp_path / "cache").split() == ["right", "right"]
        return {path: path.stat().st_ino for path in tmp_path.glob("cache/*.code")}

    cold = entries()
    assert cold
    assert entries() == cold
    for path in cold:
        path.write_bytes(path.read_bytes()[:-100] + bytes(range(100)))
    assert all(inode != cold[path] for path, inode in entries().items())
