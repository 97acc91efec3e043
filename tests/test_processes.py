"""Jobs of several processes on this machine, which talk through MPI over loopback."""

import os
import shutil
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

MPIRUN = shutil.which("mpirun")
EXAMPLE = Path(__file__).parent.parent / "examples/train_gpt2.py"
needs_mpi = pytest.mark.skipif(not MPIRUN, reason="several processes need MPI's `mpirun`")

START = """
import os, signal, sys
import jax, jax.numpy as jnp, numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

rank = int(os.environ.get("PMI_RANK") or os.environ["OMPI_COMM_WORLD_RANK"])
jax.distributed.initialize(sys.argv[1], 2, rank, coordinator_bind_address=sys.argv[1])
mesh = Mesh(np.array(jax.devices()), "i")

def cut(x):
    return jax.make_array_from_callback(x.shape, NamedSharding(mesh, P("i")), lambda at: x[at])

def total():
    return jax.jit(jnp.sum)(cut(np.ones(4))).block_until_ready()
"""

# Open MPI refuses a container's root user, and more processes than cores.
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}
SETTINGS = {"JAX_PLATFORMS": "fusee", "JAX_NUM_CPU_DEVICES": "1", "FUSEE_THREADS": "1", **OPEN_MPI}


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def run(*command, **variables):
    env = {**os.environ, **SETTINGS, **variables}
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=200)


def job(script):
    """Runs `script` in two processes of two devices each."""
    command = [sys.executable, "-c", START + textwrap.dedent(script), free_address()]
    return run(MPIRUN, "-n", "2", *command, JAX_NUM_CPU_DEVICES="2")


@needs_mpi
def test_the_example_trains_in_four_processes_as_on_one_device():
    options = ["--size", "tiny", "--steps", "3", "--coordinator", free_address()]
    done = run(MPIRUN, "-n", "4", sys.executable, EXAMPLE, *options)
    assert done.returncode == 0, done.stderr
    assert "devices: 4, processes: 4" in done.stdout
    assert "25%\nThe losses match one device's.\n" in done.stdout


@needs_mpi
def test_collectives_cross_processes_and_one_that_has_ended_is_an_error():
    done = job("""
        assert [device.process_index for device in jax.devices()] == [0, 0, 1, 1]
        assert [device.id for device in jax.local_devices()] == [2 * rank, 2 * rank + 1]

        def each(x):
            shifted = lax.ppermute(x, "i", [(i, (i + 1) % 4) for i in range(4)])
            return lax.psum(x, "i"), lax.all_to_all(x, "i", 1, 0, tiled=True), shifted

        x = np.random.default_rng(0).standard_normal((4, 40_000), np.float32)
        outs = P("i"), P(None, "i"), P("i")
        mapped = jax.shard_map(each, mesh=mesh, in_specs=P("i"), out_specs=outs, check_vma=False)
        sums = np.tile(x[0] + x[1] + x[2] + x[3], (4, 1))
        for result, expected in zip(jax.jit(mapped)(cut(x)), [sums, x, np.roll(x, 1, 0)]):
            for shard in result.addressable_shards:
                np.testing.assert_array_equal(shard.data, expected[shard.index])

        assert total() == 4
        if rank == 0:
            try:
                total()
            except jax.errors.JaxRuntimeError as error:
                print(error, flush=True)
    """)
    assert "a collective needs process 1, which has ended" in done.stdout, done.stderr


@needs_mpi
def test_a_process_that_is_killed_ends_the_job(tmp_path):
    done = job(f"""
        assert total() == 4
        if rank == 1:
            os.mkdir("{tmp_path}/met")
            os.kill(os.getpid(), signal.SIGKILL)
        total()
        os.mkdir("{tmp_path}/went on")
    """)
    assert done.returncode != 0
    assert [path.name for path in tmp_path.iterdir()] == ["met"], done.stderr
