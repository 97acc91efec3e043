"""The calls of cuBLAS, cuDNN and cuSOLVER in XLA's dumps, against their definitions in NumPy."""

import itertools
import json
import os

import numpy as np
import pytest

ELEMENTS = {"float16": "f16", "float32": "f32", "float64": "f64", "complex64": "c64"}
ELEMENTS |= {"int8": "s8", "int32": "s32", "int64": "s64", "uint8": "u8"}
SCRATCH = np.zeros(0, np.uint8)
COMPILED = "cuda" if os.environ.get("JAX_PLATFORMS") == "fusee_cuda" else "cpu"


def shape(x):
    return f"{ELEMENTS[x.dtype.name]}[{','.join(map(str, x.shape))}]"


def draw(*extents, dtype=np.float32, most=3):
    """Small integers, whose products are exact at any precision."""
    return np.random.default_rng(extents).integers(-most, most + 1, extents).astype(dtype)


@pytest.fixture
def check(fusee, tmp_path):
    """Make one call on each device, and compare its results. Scalar operands are constants."""

    def check(target, operands, expected, attributes="", config=None, tolerance=1e-5):
        lines, arguments = [], []
        for i, x in enumerate(operands):
            if x.ndim:
                lines.append(f"x{i} = {shape(x)} parameter({i})")
                np.save(tmp_path / f"x{i}.npy", x)
                arguments += ["--arg", tmp_path / f"x{i}.npy"]
            else:
                lines.append(f"x{i} = {shape(x)} constant({x})")
        result = ", ".join(map(shape, expected))
        names = ", ".join(f"x{i}" for i in range(len(operands)))
        call = f'custom-call({names}), custom_call_target="{target}"{attributes}'
        lines.append(f"y = {f'({result})' if expected[1:] else result} {call}")
        if config is not None:
            lines.append(f", backend_config={json.dumps(config)}")
        (tmp_path / "call.hlo").write_text("HloModule m\nENTRY e {\n" + "\n".join(lines) + "\n}")
        for device in ["reference", COMPILED]:
            out = tmp_path / device
            done = fusee("run", tmp_path / "call.hlo", *arguments, "--device", device, "--out", out)
            assert done.returncode == 0, done.stderr
            results = [np.load(out / f"{i}.npy") for i in range(len(expected))]
            if target == "__cusolver$cholesky":
                results[0] = (np.tril if config["lower"] else np.triu)(results[0])
                results[0][results[2] != 0] = 0
                results[2] = np.sign(results[2])
            for got, wanted in zip(results, expected, strict=True):
                np.testing.assert_allclose(got, wanted, tolerance, tolerance, strict=True)

    return check


def test_gemm_in_old_and_new_dumps(check):
    a, b, c = draw(2, 5, 3), draw(2, 5, 4), draw(2, 3, 4)
    numbers = {"lhs_batch_dimensions": ["0"], "rhs_batch_dimensions": ["0"]}
    numbers |= {"lhs_contracting_dimensions": ["1"], "rhs_contracting_dimensions": ["1"]}
    config = {"alpha_real": 2, "beta": 0.5, "dot_dimension_numbers": numbers}
    product = np.einsum("bkm,bkn->bmn", a, b)
    check("__cublas$gemm", [a, b, c], [2 * product + c / 2], config=json.dumps(config))
    # With no beta, c is not read.
    config = {"gemm_backend_config": {"alpha_real": 1, "dot_dimension_numbers": numbers}}
    check("__cublas$gemm", [a, b, c * np.nan], [product, np.zeros(8, np.int8)], config=config)


@pytest.mark.parametrize("dtype", [np.float16, np.int8, np.complex64])
def test_gemm_of_other_types(check, dtype):
    a, b = draw(64, 48, dtype=dtype), draw(48, 32, dtype=dtype)
    alpha = 1 + 2j if dtype == np.complex64 else 1
    numbers = {"lhs_contracting_dimensions": ["1"], "rhs_contracting_dimensions": ["0"]}
    config = {"alpha_real": alpha.real, "alpha_imag": alpha.imag, "dot_dimension_numbers": numbers}
    wide = np.int32 if dtype == np.int8 else dtype
    check("__cublas$gemm", [a, b], [alpha * (a.astype(wide) @ b.astype(wide))], config=config)


def convolve(x, w, dy, stride, low, spread, dilation, groups):
    """The output, and the gradients of x and w, term by term. All are NCHW or OIHW."""
    y, dx, dw = (np.zeros(t.shape) for t in (dy, x, w))
    outputs, inputs = w.shape[0] // groups, w.shape[1]
    for g, i, j, p, q in itertools.product(*map(range, (groups, *dy.shape[2:], *w.shape[2:]))):
        places = [divmod(n * stride + k * dilation - low, spread) for n, k in [(i, p), (j, q)]]
        (r, hole_r), (c, hole_c) = places
        if hole_r or hole_c or not (0 <= r < x.shape[2] and 0 <= c < x.shape[3]):
            continue
        o, f = slice(g * outputs, (g + 1) * outputs), slice(g * inputs, (g + 1) * inputs)
        y[:, o, i, j] += x[:, f, r, c] @ w[o, :, p, q].T.astype(float)
        dx[:, f, r, c] += dy[:, o, i, j] @ w[o, :, p, q].astype(float)
        dw[o, :, p, q] += dy[:, o, i, j].T @ x[:, f, r, c].astype(float)
    return y, dx, dw


def channels_last(x):
    return x.transpose(0, 2, 3, 1)


def vectorised(x):
    return x.reshape(x.shape[0], -1, 4, *x.shape[2:]).transpose(0, 1, 3, 4, 2)


LAYOUTS = {
    "NCHW": ("bf01_oi01->bf01", lambda x: x),
    "NHWC": ("b01f_o01i->b01f", channels_last),
    "NCHW_VECT_C": ("bf01?_oi01?->bf01?", vectorised),
}


@pytest.mark.parametrize(
    ("layout", "stride", "low", "high", "spread", "dilation", "groups", "reverse"),
    [
        ("NCHW", 1, 1, 1, 1, 1, 1, 0),
        ("NHWC", 2, 0, 1, 1, 1, 1, 1),
        ("NCHW", 3, 2, 0, 2, 2, 2, 0),
        ("NHWC", 2, 1, 1, 1, 2, 4, 0),
    ],
)
def test_convolutions(check, layout, stride, low, high, spread, dilation, groups, reverse):
    labels, lay = LAYOUTS[layout]
    x, w = draw(2, 4, 7, 6), draw(8, 4 // groups, 3, 2)
    reach = np.subtract(x.shape[2:], 1) * spread - np.subtract(w.shape[2:], 1) * dilation
    dy = draw(2, 8, *(reach + low + high) // stride + 1)
    y, dx, dw = (
        t.astype(np.float32) for t in convolve(x, w, dy, stride, low, spread, dilation, groups)
    )
    if reverse:
        w, dw = w[:, :, ::-1, ::-1], dw[:, :, ::-1, ::-1]
    fields = {"stride": stride, "pad": f"{low}_{high}", "lhs_dilate": spread}
    fields |= {"rhs_dilate": dilation, "rhs_reversal": reverse}
    window = " ".join(f"{name}={value}x{value}" for name, value in fields.items())
    attributes = (
        f", window={{size=3x2 {window}}}, dim_labels={labels}, feature_group_count={groups}"
    )
    for kind, operands, result in [
        ("Forward", [x, w], y),
        ("BackwardInput", [dy, w], dx),
        ("BackwardFilter", [x, dy], dw),
    ]:
        config = {"cudnn_conv_backend_config": {"conv_result_scale": 0.5}}
        expected = [lay(result / 2), SCRATCH]
        check(f"__cudnn$conv{kind}", list(map(lay, operands)), expected, attributes, config)


@pytest.mark.parametrize(
    ("layout", "dtype", "mode", "activation"),
    [
        ("NCHW", np.float32, 0, lambda x: x),
        ("NCHW", np.float32, "kSigmoid", lambda x: 1 / (1 + np.exp(-x))),
        ("NHWC", np.float16, "2", lambda x: np.maximum(x, 0)),
        ("NHWC", np.float32, "kRelu6", lambda x: np.clip(x, 0, 6)),
        ("NCHW", np.float64, 5, np.tanh),
        ("NCHW", np.float32, "kElu", lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0)))),
        ("NCHW_VECT_C", np.int8, "kNone", lambda x: np.clip(np.rint(x), -128, 127)),
        ("NHWC", np.int8, "kRelu", lambda x: np.clip(np.rint(x), 0, 127)),
    ],
)
def test_convolution_with_bias_and_activation(check, layout, dtype, mode, activation):
    labels, lay = LAYOUTS[layout]
    most = 12 if dtype == np.int8 else 2
    x, w = draw(2, 8, 5, 4, dtype=dtype, most=most), draw(12, 8, 3, 3, dtype=dtype, most=most)
    side, bias = draw(2, 12, 5, 4, dtype=dtype), draw(12, dtype=np.result_type(dtype, np.float16))
    y = convolve(x, w, side, 1, 1, 1, 1, 1)[0] / 4 + 2 * side + bias[:, None, None]
    config = {"conv_result_scale": 0.25, "side_input_scale": 2, "activation_mode": mode}
    check(
        "__cudnn$convBiasActivationForward",
        [lay(x), lay(w), bias, lay(side)],
        [lay(activation(y).astype(dtype)), SCRATCH],
        f", window={{size=3x3 pad=1_1x1_1}}, dim_labels={labels}",
        json.dumps(config),
    )


def test_vectorised_convolution_to_floats(check):
    x, w = draw(1, 8, 4, 4, dtype=np.int8, most=100), draw(4, 8, 1, 1, dtype=np.int8, most=100)
    y = np.einsum("bihw,oi->bohw", x.astype(np.float32), w[:, :, 0, 0])
    attributes = ", window={size=1x1}, dim_labels=bf01?_oi01?->bf01"
    operands = [vectorised(x), vectorised(w)]
    check("__cudnn$convForward", operands, [y, SCRATCH], attributes, {"conv_result_scale": 1})


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float16, 2e-3)])
def test_batch_normalisation(check, dtype, tolerance):
    x, dy = draw(4, 3, 5, dtype=dtype), draw(4, 3, 5, dtype=dtype)[::-1, :, ::-1]
    scale, offset = np.float32([1, -2, 0.5]), np.float32([0, 1, 2])
    constants = [np.float32(0.25), np.int64(1)]

    def statistics(x):
        return x.mean((0, 2)), 1 / np.sqrt(x.var((0, 2)) + 0.25)

    def normalise(x, scale, offset):
        mean, r = statistics(x)
        return (x - mean[:, None]) * (r * scale)[:, None] + offset[:, None]

    def gradient(position):
        """By central differences."""
        point = [t.astype(float) for t in (x, scale, offset)]
        slopes = np.zeros_like(point[position])
        for index, sign in itertools.product(np.ndindex(slopes.shape), [1, -1]):
            moved = [t.copy() for t in point]
            moved[position][index] += sign * 1e-5
            slopes[index] += sign * (normalise(*moved) * dy).sum() / 2e-5
        return slopes.astype(np.float32 if position else dtype)

    wide = x.astype(np.float32)
    y, (mean, r) = normalise(wide, scale, offset).astype(dtype), statistics(wide)
    for kind, operands, expected in [
        ("ForwardInference", [x, scale, offset, mean, wide.var((0, 2))], [y]),
        ("ForwardTraining", [x, scale, offset], [y, mean, r]),
        ("Backward", [x, scale, mean, r, dy], list(map(gradient, range(3)))),
    ]:
        target = f"__cudnn$batchNormalization{kind}"
        check(target, operands + constants, expected, tolerance=tolerance)


@pytest.mark.parametrize("lower", [True, False])
def test_cholesky_reads_one_triangle_and_reports_failure(check, lower):
    factor = np.tril(draw(6, 6), -1) + 4 * np.eye(6, dtype=np.float32)
    matrix = np.tril(factor @ factor.T) + np.triu(np.full_like(factor, 99), 1)
    given, factors = np.stack([matrix, -matrix]), np.stack([factor, 0 * factor])
    if not lower:
        given, factors = given.swapaxes(1, 2), factors.swapaxes(1, 2)
    expected = [factors, np.zeros(4, np.float32), np.int32([0, 1])]
    check("__cusolver$cholesky", [given], expected, config={"lower": lower})
