"""Makes the fuzz targets' first inputs, and their dictionary: `python seed.py FOLDER`.

They come from the programs in this repository's tests, and from what JAX makes of the functions
below.
"""

import hashlib
import io
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec

CRATES = Path(__file__).resolve().parent.parent / "crates"
# The longest input that the targets are given.
MAX_BYTES = 8192

ELEMENT_TYPES = {
    "stablehlo": b"i1 i4 ui64 f8E8M0FNU bf16 f64 complex<f32>",
    "hlo": b"pred s4 u64 f8e8m0fnu bf16 f64 c64 token",
}

Seeds = Iterator[tuple[str, bytes]]


def key(x: jax.Array) -> jax.Array:
    return x.ravel()[:4].astype(jnp.uint32)


def images(x: jax.Array) -> jax.Array:
    return x.reshape(2, 2, 2, 2)


def pool(x: jax.Array) -> Any:
    return lax.reduce_window(x, -jnp.inf, lax.max, (2, 2), (2, 1), "SAME").sum()


def rows(x: jax.Array) -> jax.Array:
    return x[0].astype(jnp.int32)


# Each takes a matrix of 4 by 4.
FUNCTIONS: list[Callable[[Any], Any]] = [
    lambda x: jax.nn.softmax(x @ x.T) @ x,
    lambda x: jax.nn.gelu(jnp.einsum("ab,cb->ca", x, x) + x[0]),
    lambda x: (jnp.pad(x, 1)[::2, 1:], jnp.concatenate([x, x[::-1]]), x.reshape(2, 8).T),
    lambda x: (x[rows(x)], jnp.take_along_axis(x, x.astype(jnp.int8), 1)),
    lambda x: (x.at[rows(x)].add(x), x.at[rows(x), 1].max(2.0)),
    lambda x: lax.dynamic_update_slice(x, lax.dynamic_slice(x, rows(x)[:2], (2, 2)), (1, 1)),
    lambda x: (jnp.sort(x), jnp.argmax(x, 0), lax.top_k(x, 2)),
    lambda x: (jnp.cumsum(x, 1), lax.cummax(x, 0, reverse=True)),
    lambda x: lax.conv_general_dilated(images(x), images(x), (1, 2), "SAME", rhs_dilation=(2, 1)),
    jax.grad(pool),
    lambda x: lax.scan(lambda carry, row: (carry @ x + row, carry), x[0], x),
    lambda x: jax.vmap(lambda row: lax.while_loop(lambda r: r[0] < 9, jnp.exp, row))(x),
    lambda x: lax.switch(rows(x)[0], [jnp.sin, jnp.tanh, lambda y: y * x], x),
    lambda x: (jnp.fft.rfft2(x), jnp.fft.irfft(x + 1j, 5)),
    lambda x: (lax.linalg.cholesky(x), lax.linalg.triangular_solve(x, x)),
    lambda x: (lax.linalg.lu(x), lax.linalg.qr(x)),
    lambda x: (lax.linalg.eigh(x), lax.linalg.svd(x)),
    lambda x: lax.rng_bit_generator(key(x), (3, 5)),
    lambda x: (lax.erf_inv(x), lax.lgamma(x), lax.nextafter(x, -x), lax.zeta(x, x)),
    lambda x: (lax.bitcast_convert_type(x, jnp.uint8) >> 1, lax.reduce_precision(x, 5, 2)),
    lambda x: (x.astype(jnp.float8_e4m3fn), jnp.clip(x, 0, 1), lax.optimization_barrier(x)),
    lambda x: lax.ragged_dot(x, jnp.stack([x, x]), rows(x)[:2]),
    lambda x: jax.ffi.ffi_call("call", x)(x, count=np.int32(1), text="a", list=np.ones(2)),
]

MESH = AbstractMesh((2, 2), ("a", "b"), (AxisType.Auto, AxisType.Auto))
# Each takes one device's tile.
COLLECTIVES: list[Callable[[Any], Any]] = [
    lambda x: lax.psum(x, "a") + lax.axis_index("b"),
    lambda x: lax.psum_scatter(lax.all_gather(x, "a", tiled=True), "b", tiled=True),
    lambda x: lax.ppermute(lax.all_to_all(x, "a", 0, 1, tiled=True), "b", [(0, 1)]),
]


def of_jax() -> Seeds:
    tiles = PartitionSpec("a", "b")
    whole = jax.ShapeDtypeStruct((4, 4), jnp.float32)
    sharded = jax.ShapeDtypeStruct((4, 4), jnp.float32, sharding=NamedSharding(MESH, tiles))
    manual = [jax.shard_map(f, mesh=MESH, in_specs=tiles, out_specs=tiles) for f in COLLECTIVES]
    checks = [jax.export.DisabledSafetyCheck.custom_call("call")]
    jobs = [(f, whole) for f in FUNCTIONS] + [(f, sharded) for f in FUNCTIONS[:9] + manual]
    for function, argument in jobs:
        lowered = jax.jit(function).trace(argument).lower(lowering_platforms=("cpu",))
        yield "stablehlo", lowered.as_text().encode()
        yield "hlo", lowered.as_text("hlo").encode()
        export = jax.export.export(jax.jit(function), platforms=["cpu"], disabled_checks=checks)
        yield "bytecode", export(argument).mlir_module_serialized


def of_tests() -> Seeds:
    for path in CRATES.glob("*/tests/**/*"):
        if path.suffix in (".bc", ".mlirbc"):
            yield "bytecode", path.read_bytes()
        elif path.suffix == ".fusee":
            yield "executable", path.read_bytes()
        elif path.suffix == ".mlir":
            yield from (("stablehlo", case) for case in path.read_bytes().split(b"// -----"))
        elif path.suffix == ".hlo":
            yield from (("hlo", case) for case in re.split(rb"// = .*\n", path.read_bytes()))


def of_numpy() -> Seeds:
    dtypes: list[Any] = ["?", "u1", "<i2", ">i8", "f2", ">f4", "c16", jnp.bfloat16, jnp.int4]
    for dtype in dtypes:
        array = np.arange(6).reshape(2, 3).astype(dtype)
        for variant, version in [(array, (1, 0)), (array.T, (2, 0)), (array[:0], (3, 0))]:
            file = io.BytesIO()
            np.lib.format.write_array(file, variant, version)
            yield "npy", file.getvalue()


def of_fusee(programs: list[bytes]) -> Seeds:
    command = [sys.executable, "-m", "fusee", "compile", "/dev/stdin", "--emit", "executable"]
    for program in programs:
        saved = subprocess.run([*command, "-o", "/dev/stdout"], input=program, capture_output=True)
        if saved.returncode == 0:
            yield "executable", saved.stdout


def variants(target: str, text: bytes) -> Seeds:
    """`text` with one number or type changed everywhere, which mutation seldom does in step."""
    number = rb"(?<![\w%.#@])%s(?![\d.])|(?<=\dx)%s(?=x)"
    for old in range(6):
        for new in [0, 1, 1 << 11, (1 << 23) + 1, 1 << 46, (1 << 63) - 1]:
            yield target, re.sub(number.replace(b"%s", b"%d" % old), b"%d" % new, text)
    for dtype in ELEMENT_TYPES[target].split():
        yield target, text.replace(b"f32", dtype)


def words() -> str:
    """The names that the readers know, and numbers at which arithmetic overflows."""
    sources = "".join(path.read_text() for path in CRATES.glob("fusee-import/src/**/*.rs"))
    names = set(re.findall(r'"([\w.$#!-]{3,40})"', sources))
    numbers = {str(2**power + step) for power in (16, 31, 32, 47, 63) for step in (-1, 0)}
    return "".join(f'"{word}"\n' for word in sorted(names | numbers))


def main(folder: Path) -> None:
    seeds = [*of_jax(), *of_tests(), *of_numpy()]
    seeds += of_fusee([seed for target, seed in seeds[: 3 * len(FUNCTIONS)] if target == "hlo"])
    seeds += [each for seed in seeds if seed[0] in ELEMENT_TYPES for each in variants(*seed)]
    for target, seed in seeds:
        if len(seed) <= MAX_BYTES:
            corpus = folder / "corpus" / target
            corpus.mkdir(parents=True, exist_ok=True)
            (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    (folder / "words").write_text(words())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
