"""What some tests and some blocks of the manual need, and a machine may lack."""

import functools
import os
import shutil

import pytest


@functools.cache
def hub_answers():
    from huggingface_hub import hf_hub_download

    try:
        for name in ["config.json", "model.safetensors"]:
            hf_hub_download("microsoft/resnet-50", name)
    except OSError:
        return False
    return True


NEEDS = {
    "gpu": ("a GPU, and scripts/test-gpu", lambda: "FUSEE_TEST_GPU" in os.environ),
    "hub": ("ResNet-50 from Hugging Face", hub_answers),
    "mpi": ("MPI's `mpirun`", lambda: shutil.which("mpirun")),
    "ptxas": (
        "the assembler that FUSEE_TEST_PTXAS names",
        lambda: "FUSEE_TEST_PTXAS" in os.environ,
    ),
}


def require(need):
    """Skips the test unless this machine meets `need`."""
    what, is_met = NEEDS[need]
    if not is_met():
        pytest.skip(f"needs {what}")
