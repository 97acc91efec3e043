"""Compiling, inspecting, saving and running programs."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import serialize_executable
from numpy.testing import assert_allclose, assert_array_equal

X = np.arange(8, dtype=np.int32)


def sample(x):
    return lax.fori_loop(0, 3, lambda i, v: v * 2 + i, x)


def test_a_training_step_agrees_with_numpy():
    rng = np.random.default_rng(0)
    w, x = (rng.normal(size=shape).astype(np.float32) for shape in [(48, 64), (96, 48)])

    def loss(w):
        return jnp.mean(jnp.tanh(jnp.dot(x, w, precision="highest")) ** 2)

    y = np.tanh(x.astype(np.float64) @ w)
    value, gradient = jax.jit(jax.value_and_grad(loss))(w)
    assert_allclose(value, np.mean(y**2), rtol=1e-5)
    assert_allclose(gradient, x.T @ (2 * y * (1 - y**2)) / y.size, atol=1e-6)


def test_an_executable_describes_itself():
    a, b = np.ones((64, 32), np.float32), np.ones((32, 32), np.float32)
    compiled = jax.jit(lambda a, b: a @ b, donate_argnums=0).lower(a, b).compile()
    memory = compiled.memory_analysis()
    assert memory.argument_size_in_bytes == a.nbytes + b.nbytes
    assert memory.output_size_in_bytes == memory.alias_size_in_bytes == a.nbytes
    assert compiled.cost_analysis()["flops"] == 2 * 64 * 32 * 32
    assert "dot(" in compiled.as_text()
    assert compiled.output_formats.layout.major_to_minor == (0, 1)


def test_an_unknown_call_is_refused_with_its_name_and_line():
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"`nowhere`.*test_executables\.py:\d+"):
        jax.ffi.ffi_call("nowhere", jax.ShapeDtypeStruct(X.shape, X.dtype))(X)


def test_options_for_xla_do_no_harm():
    options = {"xla_cpu_enable_fast_math": True}
    assert_array_equal(jax.jit(sample, compiler_options=options)(X), X * 8 + 4)


def test_a_serialised_executable_runs_and_a_damaged_one_is_refused():
    compiled = jax.jit(sample).lower(X).compile()
    device = jax.devices()[0]
    parts = serialize_executable.serialize(compiled)
    restored = serialize_executable.deserialize_and_load(*parts, execution_devices=[device])
    assert_array_equal(restored(X), X * 8 + 4)

    saved = device.client.serialize_executable(compiled.runtime_executable())
    with pytest.raises(jax.errors.JaxRuntimeError, match="damaged"):
        device.client.deserialize_executable(saved[:-1], [device])


def test_the_persistent_cache_is_written_and_then_read(python, tmp_path):
    script = """
    events = []
    jax.monitoring.register_event_listener(lambda name, **_: events.append(name))
    print(jax.jit(lambda x: x * 3)(2), "/jax/compilation_cache/cache_hits" in events)
    """
    settings = {
        "JAX_COMPILATION_CACHE_DIR": tmp_path,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0,
    }
    assert [python(script, **settings) for _ in range(2)] == ["6 False", "6 True"]


def test_an_exported_function_runs_on_any_length():
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), X.dtype)
    exported = jax.export.export(jax.jit(sample))(shape)
    assert_array_equal(exported.call(X[:5]), X[:5] * 8 + 4)


def test_a_profile_names_programs_and_kernels_with_their_lines(tmp_path):
    def wave(x):
        return jnp.sin(x @ x).sum()

    compiled, x = jax.jit(wave), jnp.ones((96, 96))
    compiled(x).block_until_ready()
    with jax.profiler.trace(tmp_path):
        compiled(x).block_until_ready()
    [path] = tmp_path.rglob("*.xplane.pb")
    profile = jax.profiler.ProfileData.from_file(str(path))
    [plane] = (plane for plane in profile.planes if plane.name.startswith("/device:"))
    lines = {line.name: list(line.events) for line in plane.lines}
    [program], kernels = lines["Programs"], lines["Kernels"]
    assert program.name == "jit_wave"
    assert program.duration_ns >= sum(kernel.duration_ns for kernel in kernels) > 0
    [sine] = (kernel for kernel in kernels if "sin" in kernel.name)
    assert "test_executables.py:" in dict(sine.stats)["source"]


def test_checkpointing_lowers_the_peak_of_memory():
    def temporaries(wrap):
        def block(x, w):
            for _ in range(4):
                x = jnp.sin(x @ w)
            return x

        def loss(w, x):
            for _ in range(8):
                x = wrap(block)(x, w)
            return x.sum()

        lowered = jax.jit(jax.grad(loss)).lower(jnp.ones((128, 128)), jnp.ones((4096, 128)))
        return lowered.compile().memory_analysis().temp_size_in_bytes

    assert temporaries(jax.checkpoint) < temporaries(lambda block: block) / 2


def test_threads_compile_and_run_at_once():
    def work(k):
        step = jax.jit(lambda x: x + k, donate_argnums=0)
        x = jnp.array(X)
        for _ in range(50):
            x = step(x)
        return np.asarray(x)

    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(work, range(8))), X + 50 * np.arange(8)[:, None])


@pytest.mark.usefixtures("on_cpu")
def test_ctrl_c_leaves_an_endless_loop_and_frees_the_device(python):
    script = """
    import signal
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    spin = jax.jit(lambda x, end: jax.lax.while_loop(lambda v: v != end, lambda v: v + 2, x))
    spin(0, 2).block_until_ready()
    try:
        signal.alarm(1)
        spin(0, 1).block_until_ready()
    except KeyboardInterrupt:
        pass
    print(spin(0, 6))
    """
    assert python(script) == "6"


def test_an_option_that_is_not_xlas_is_refused():
    with pytest.raises(jax.errors.JaxRuntimeError, match="No such compile option: 'fast_math'"):
        jax.jit(sample, compiler_options={"fast_math": True})(X)
