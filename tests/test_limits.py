"""Input past the stated limits is refused in words, by a process that has 2 GiB of addresses."""

import resource
import struct
import subprocess
import sys
from pathlib import Path

import pytest

CAP = 2 << 30
SCALAR = "tensor<f32>"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def capped(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "fusee", *arguments],
        capture_output=True,
        text=True,
        timeout=600,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP)),
    )


def plan(program):
    Path("program").write_bytes(program if isinstance(program, bytes) else program.encode())
    return capped("compile", "program", "--emit", "plan")


def assert_refused(outcome, words):
    assert (outcome.returncode, words in outcome.stderr) == (1, True), outcome.stderr[:1000]


def main(body, before=""):
    return f"{before} func.func @main(%x: {SCALAR}) {{\n{body}\nreturn }}"


def doubling_calls():
    def function(n):
        call = f"call @f{n + 1}(%x) : ({SCALAR}) -> ()\n" if n < 60 else ""
        return f"func.func @f{n}(%x: {SCALAR}) {{ {call * 2} return }}"

    return "\n".join(map(function, range(61))).replace("@f0", "@main")


def doubling_computations():
    calls = "y = f32[] call(x), to_apply=c{0} z = f32[] call(y), to_apply=c{0}"
    bodies = ["y = f32[] sine(x)", *map(calls.format, range(60))]
    return "".join(f"c{n} {{ x = f32[] parameter(0) {body} }}\n" for n, body in enumerate(bodies))


def tuples(levels):
    """Type aliases, of which the last holds 2^levels tensors."""
    doubled = (f"!t{n + 1} = tuple<!t{n}, !t{n}>\n" for n in range(levels))
    return f"!t0 = {SCALAR}\n" + "".join(doubled)


def doubling_hlo_tuples():
    doubled = "".join(f"t{n + 1} = tuple(t{n}, t{n})\n" for n in range(60))
    return f"ENTRY e {{ t0 = f32[] parameter(0) {doubled} }}"


def deep_captures():
    """Each of 900 regions takes in a tuple of 16,384 tensors, for the innermost to use."""
    opening = '"stablehlo.case"(%i) ({\n'
    closing = "stablehlo.return }) : (tensor<i32>) -> ()\n"
    body = opening * 900 + "%u = stablehlo.tuple %t : tuple<!t14>\n" + closing * 900
    return f"{tuples(14)} func.func @main(%i: tensor<i32>, %t: !t14) {{ {body} return }}"


def squared_list():
    rows = f"#row = [{'0,' * 50_000}]\n#all = [{'#row,' * 50_000}]"
    return main(f'"stablehlo.reverse"(%x) {{dimensions = #all}} : ({SCALAR}) -> {SCALAR}', rows)


def call(attributes):
    return f"stablehlo.custom_call @f() {{backend_config = {attributes}}} : () -> ()\n"


def number(value):
    """An unsigned integer of MLIR's bytecode, in its longest form."""
    return b"\0" + struct.pack("<Q", value)


def numbers(*values):
    return b"".join(map(number, values))


def bytecode(operations, count, entries=1):
    """A file of these operations, with a string as attribute 0 and a dictionary as attribute 1."""
    attributes = [numbers(2, 1), numbers(1, entries) + b"\1\1" * entries]
    sections = [
        numbers(2, 2, 8) + b"builtin\0a\0",
        numbers(1, 0, 0, 1, 1),
        b"".join(attributes),
        numbers(2, 0, 0, 2, *(2 * len(each) + 1 for each in attributes)),
        number(2 * count) + operations,
    ]
    tagged = (bytes([tag]) + number(len(each)) + each for tag, each in enumerate(sections))
    return b"ML\xefR" + number(0) + b"\0" + b"".join(tagged)


OPERATIONS, PARTS = "over 2000000 operations", "over 16000000 operands"
INLINED = "once its calls are inlined"
TOO_MUCH = {
    "operations": (lambda: '"a"():()->()\n' * 2_000_001, OPERATIONS),
    "attributes": (lambda: f"#a = [{'1,' * 8_000_001}]", "over 8000000 attributes"),
    "operands": (lambda: main(f'"a"({"%x," * 16_000_001})'), PARTS),
    "calls": (doubling_calls, INLINED),
    "captures": (deep_captures, OPERATIONS),
    "nesting": (lambda: "module {" * 100_000, "nested over 1000 deep"),
    "rank": (lambda: f"!t = tensor<{'1x' * 100_000}f32>", "over 96 dimensions"),
    "tuple": (lambda: tuples(60) + "func.func @main(%t: !t60) { return }", "over 65536 parts"),
    "tuples": (lambda: main(f'"a"() : () -> ({"!t15," * 9000})', tuples(15)), PARTS),
    "list": (squared_list, "dimensions is missing or malformed"),
    "strings": (lambda: main(call("#s") * 9000, f'#s = "{"s" * 1_000_000}"'), PARTS),
    "splat": (lambda: main(call("{a = dense<1> : tensor<9000000000xi8>}")), PARTS),
    "hlo-operations": (
        lambda: "ENTRY e {" + "tuple(),".join(["x = tuple("] + [""] * 2_000_001),
        OPERATIONS,
    ),
    "hlo-calls": (doubling_computations, INLINED),
    "hlo-tuples": (doubling_hlo_tuples, PARTS),
    "hlo-nesting": (lambda: "ENTRY e { x = " + "(" * 100_000, "nested over 100 deep"),
    "hlo-constant": (lambda: "ENTRY e { x = f32[9000000000] constant({1}) }", "has 1 entries"),
    "bytecode-operations": (lambda: bytecode(b"\1\0\1" * 2_000_001, 2_000_001), OPERATIONS),
    "bytecode-count": (lambda: bytecode(b"", 1 << 40), "exceeds what follows"),
    "bytecode-dictionary": (lambda: bytecode(b"\1\1\1\3" * 50_000, 50_000, 50_000), PARTS),
    "saved": (lambda: b"FuseeEx\2" + bytes(16) + b"PROG" + struct.pack("<Q", 1 << 40), "damaged"),
}


@pytest.mark.parametrize("name", TOO_MUCH)
def test_too_much_is_refused(name):
    make, words = TOO_MUCH[name]
    assert_refused(plan(make()), words)


@pytest.mark.parametrize("command", ["compile", "run"])
def test_a_file_that_is_too_large_is_not_read(command):
    with Path("sparse").open("wb") as file:
        file.truncate(17 << 30)
    assert_refused(capped(command, "sparse"), "sparse is larger than 16 GiB")


HUGE = "tensor<1000000x1000000xf32>"


@pytest.mark.parametrize(
    "program",
    [
        f"func.func @main() -> {HUGE} {{ %c = stablehlo.constant dense<1.5> : {HUGE}"
        f" %s = stablehlo.sine %c : {HUGE} return %s : {HUGE} }}",
        "ENTRY e { c = f32[1000000,1000000] constant({...}) s = sine(c) }",
    ],
    ids=["stablehlo", "hlo"],
)
def test_a_huge_constant_takes_no_memory_to_compile(program):
    outcome = plan(program)
    assert (outcome.returncode, "[1000000,1000000]" in outcome.stdout) == (0, True), outcome.stderr


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        ("1000000,1000000", "it has 4 bytes of data"),
        ("4294967296,4294967296,4", "it has 4 bytes of data"),
        ("1," * 97, "over 96 dimensions"),
        ("1," * 40_000, "its header has over 65536 bytes"),
    ],
    ids=["large", "overflowing", "rank", "header"],
)
def test_an_array_s_header_is_not_believed(shape, words):
    header = f"{{'descr': '<f4', 'fortran_order': True, 'shape': ({shape})}}".encode()
    Path("x.npy").write_bytes(b"\x93NUMPY\2\0" + struct.pack("<I", len(header)) + header + bytes(4))
    Path("program").write_text(main(""))
    assert_refused(capped("run", "program", "--device", "reference", "--arg", "x.npy"), words)
