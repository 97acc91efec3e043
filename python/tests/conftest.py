"""The tests run the installed package under real JAX: on a GPU with JAX_PLATFORMS=fusee_cuda."""

import os
import subprocess
import sys
import textwrap

import pytest

if not os.environ.get("JAX_PLATFORMS", "").startswith("fusee"):
    os.environ["JAX_PLATFORMS"] = "fusee"
os.environ["JAX_NUM_CPU_DEVICES"] = "4"


@pytest.fixture
def on_cpu():
    """For what holds only where arrays are in the host's memory."""
    if os.environ["JAX_PLATFORMS"].startswith("fusee_cuda"):
        pytest.skip("needs arrays in the host's memory")


@pytest.fixture
def on_gpu():
    """For what needs a real GPU."""
    if not os.environ["JAX_PLATFORMS"].startswith("fusee_cuda"):
        pytest.skip("needs a GPU")


@pytest.fixture
def python():
    """Run a script in a new process, with some variables changed. None removes one."""

    def run(script, *, succeeds=True, **variables):
        env = {name: str(v) for name, v in {**os.environ, **variables}.items() if v is not None}
        source = "import jax, jax.numpy as jnp, numpy as np\n" + textwrap.dedent(script)
        done = subprocess.run(
            [sys.executable, "-c", source], env=env, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == (0 if succeeds else 1), done.stderr
        return done.stdout.strip() if succeeds else done.stderr.strip()

    return run
