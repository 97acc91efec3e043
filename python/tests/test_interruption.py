"""Ctrl-C, forks, and running out of memory."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

# `press` sends Ctrl-C soon. An even number never reaches an odd one, so `spin(x, 1)` is endless.
PRELUDE = """
    import os, signal, threading, time
    def press():
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    def is_interrupted(work):
        try:
            work()
        except KeyboardInterrupt:
            return True
    @jax.jit
    def spin(x, target):
        return jax.lax.while_loop(lambda v: v[0] != target, lambda v: (v * 5 + 2) % 64, x)
    zeros = np.zeros(4, np.int32)
    signal.signal(signal.SIGINT, signal.default_int_handler)
"""


def test_ctrl_c_stops_a_loop_whose_results_are_kept(python):
    script = """
    kept = spin(zeros, 1)
    assert is_interrupted(lambda: (press(), np.asarray(kept)))
    # As Jupyter does for each cell.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    kept = spin(zeros, 1)
    assert is_interrupted(lambda: (press(), kept.block_until_ready()))
    print(spin(zeros, 2))
    try:
        np.asarray(kept)
    except jax.errors.JaxRuntimeError as error:
        print(error)
    """
    assert python(PRELUDE + script).splitlines() == ["[2 2 2 2]", "CANCELLED: interrupted"]


def test_ctrl_c_stops_a_compilation(python):
    script = """
    from fusee import _jax
    # The compiler's search for a handler stands for a stage that takes very long.
    def find_for_ever(*_):
        press()
        threading.Event().wait()
    _jax.ffi_handlers = find_for_ever
    def large(x):
        for _ in range(1000):
            x = jax.lax.neg(x)
        return jax.ffi.ffi_call("slow_to_find", jax.ShapeDtypeStruct(x.shape, x.dtype))(x)
    lowered = jax.jit(large).lower(zeros)
    assert is_interrupted(lowered.compile)
    print(spin(zeros, 2))
    """
    assert python(PRELUDE + script) == "[2 2 2 2]"


def test_a_handler_of_the_users_lets_the_call_end(python):
    script = """
    spin(zeros, 2).block_until_ready()
    heard = []
    signal.signal(signal.SIGINT, lambda *_: heard.append(True))
    def step(i):
        time.sleep(0.1)
        return np.int32(i + 1)
    def body(i):
        return jax.pure_callback(step, jax.ShapeDtypeStruct((), np.int32), i)
    slow = jax.jit(lambda n: jax.lax.while_loop(lambda i: i < n, body, np.int32(0)))
    slow(0)
    press()
    print(slow(13), heard)
    """
    assert python(PRELUDE + script) == "13 [True]"


def test_a_forked_child_computes_or_is_told_why_not(python):
    script = """
    import os, signal, warnings
    warnings.simplefilter("ignore")
    count = jax.jit(lambda n: jax.lax.while_loop(lambda i: i < n, lambda i: i + 1, 0))
    count(5).block_until_ready()
    if os.fork() == 0:
        signal.alarm(60)
        try:
            print(count(7))
            print(jax.jit(lambda m: (m @ m).sum())(np.ones((256, 256), np.float32)))
        except (RuntimeError, ValueError) as error:
            print(error)
        print(end="", flush=True)
        os._exit(0)
    assert os.wait()[1] == 0 and count(6) == 6
    """
    if jax.default_backend() != "cpu":
        expected = "a forked process cannot use the GPU"
    elif jax.__version_info__ < (0, 11):
        expected = "7\na forked process cannot compile with jaxlib before 0.11"
    else:
        expected = "7\n1.6777216e+07"
    assert expected in python(script)


def test_a_result_that_is_unfinished_at_a_fork_fails_in_the_child(python, on_cpu):
    script = """
    import warnings
    warnings.simplefilter("ignore")
    running = spin(np.zeros(2**18, np.int32), 1)
    waiting = spin(running, 1)
    time.sleep(0.3)
    if os.fork() == 0:
        signal.alarm(60)
        try:
            np.asarray(waiting)
        except jax.errors.JaxRuntimeError as error:
            print(np.asarray(spin(np.zeros(2**18, np.int32), 2))[-1], error, flush=True)
        os._exit(0)
    assert os.wait()[1] == 0
    """
    expected = "2 UNAVAILABLE: this result was not ready when the process was forked"
    assert python(PRELUDE + script) == expected


def test_lack_of_memory_names_the_line_of_the_largest_buffer():
    def outer(x):
        return jnp.sort(x[:, None] + x)[7, 7]

    line = f"{__file__}:{outer.__code__.co_firstlineno + 1}"
    with pytest.raises(jax.errors.JaxRuntimeError, match="RESOURCE_EXHAUSTED") as error:
        jax.jit(outer)(np.ones(2**23, np.float32)).block_until_ready()
    largest = str(error.value).splitlines()[1]
    assert "256.00 TiB" in largest
    assert line in largest
    assert jnp.arange(3).sum() == 3
