"""Choosing Fusee, and its settings."""

import jax
import pytest

WHO = """
    def who(*name):
        return "fusee" if "fusee" in jax.devices(*name)[0].client.platform_version else "xla"
"""


def test_fusee_runs_these_tests_and_stands_in_for_the_cpu():
    assert "fusee" in jax.devices()[0].client.platform_version
    assert "fusee" in jax.devices("cpu")[0].client.platform_version


@pytest.mark.parametrize("platforms", [None, "cpu"])
def test_nothing_changes_unless_fusee_is_named(python, platforms):
    assert python(WHO + "    print(who())", JAX_PLATFORMS=platforms) == "xla"


def test_xla_can_run_beside_fusee(python):
    script = """
    x = jnp.arange(3) + 1
    y = jax.device_put(x, jax.devices("fusee")[0]) * 2
    print(who(), who("cpu"), who("fusee"), jax.device_put(y, x.device) + x)
    """
    assert python(WHO + script, JAX_PLATFORMS="cpu,fusee") == "xla xla fusee [3 6 9]"


def test_the_option_works_as_the_variable_does(python):
    script = '    jax.config.update("jax_platforms", "fusee"); print(who())'
    assert python(WHO + script, JAX_PLATFORMS=None) == "fusee"


def test_a_process_takes_only_the_gpus_that_jax_gives_it(python, on_gpu):
    script = 'jax.config.update("jax_cuda_visible_devices", "{}"); print(len(jax.devices()))'
    assert python(script.format("0")) == "1"
    assert "the GPUs [999] are asked for" in python(script.format("999"), succeeds=False)


def test_a_missing_gpu_is_said_in_one_line(python):
    errors = python(
        "jax.devices()", succeeds=False, JAX_PLATFORMS="fusee_cuda", CUDA_VISIBLE_DEVICES=""
    )
    assert errors.splitlines()[-1].startswith("RuntimeError: Unable to initialize backend")
    assert "GPU" in errors.splitlines()[-1]


@pytest.mark.parametrize(
    ("name", "value"),
    [("FUSEE_THREADS", "none"), ("FUSEE_CPU_ISA", "mmx"), ("XLA_CLIENT_MEM_FRACTION", "half")],
)
def test_a_wrong_setting_is_quoted(python, name, value):
    assert value in python("jax.devices()", succeeds=False, **{name: value}).splitlines()[-1]


def test_a_dump_holds_the_graph_the_plan_and_the_kernels(python, tmp_path):
    python("jax.jit(jnp.tanh)(np.ones(5, np.float32))", FUSEE_DUMP=tmp_path)
    names = {path.name for path in tmp_path.glob("0000-*tanh/*")}
    assert names > {"graph.txt", "plan.txt"}
