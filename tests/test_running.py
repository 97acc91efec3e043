"""`fusee run`, `bench` and `explain`: their files, their output and their errors."""

import os
import pty
import re
import subprocess
import sys
from html.parser import HTMLParser

import ml_dtypes
import numpy as np
import pytest

LAYER = """HloModule layer
sum { a = f32[] parameter(0) b = f32[] parameter(1) c = f32[] add(a, b) }
ENTRY e {
  x = f32[64,128] parameter(0)
  w = f32[128,128] parameter(1) // The weights.
  t = f32[64,128] tanh(x), metadata={source_file="<b>&.py" source_line=3}
  d = f32[64,128] dot(t, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  e = f32[64,128] exponential(d)
  s = f32[64] reduce(e, f32[] constant(0)), dimensions={1}, to_apply=sum
  b = f32[64,128] broadcast(s), dimensions={0}
  ROOT r = tuple(divide(e, b), x)
}
"""
NEGATE = """// Negates.
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = stablehlo.negate %x : tensor<2xf32>
  return %y : tensor<2xf32>
}
"""
DOUBLE = """ENTRY e {
  t0 = token[] parameter(0)
  a = ((bf16[2], s32[]), token[]) infeed(t0)
  pair = get-tuple-element(a), index=0
  x = get-tuple-element(pair), index=0
  n = get-tuple-element(pair), index=1
  t1 = get-tuple-element(a), index=1
  t2 = token[] outfeed(tuple(add(x, x), add(n, n)), t1)
}"""
SHARDED = """module attributes {mhlo.num_partitions = 4 : i32} {
  sdy.mesh @mesh = <["x"=4]>
  func.func @main(%x: tensor<1000xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>})
      -> tensor<1000xf32> {
    %y = stablehlo.tanh %x : tensor<1000xf32>
    %z = stablehlo.reverse %y, dims = [0] : tensor<1000xf32>
    return %z : tensor<1000xf32>
  }
}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "layer.hlo").write_text(LAYER)
    return tmp_path


def succeeded(done):
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout


def refused(done):
    assert done.returncode == 1
    return done.stderr


def test_a_program_and_its_saved_form_give_the_known_result(fusee):
    succeeded(fusee("compile", "layer.hlo", "--emit", "executable", "-o", "saved"))
    for file, device in [("layer.hlo", "cpu"), ("layer.hlo", "reference"), ("saved", "cpu")]:
        words = ["--device", device, "--random", "7", "--save-args", "in", "--out", "a/b"]
        assert succeeded(fusee("run", file, *words)).startswith("result 0: f32[64,128] 0.00")
        x, w = np.load("in/0.npy"), np.load("in/1.npy")
        assert len(np.unique(x)) > 8000 and x.min() < 0 < x.max() < 1
        e = np.exp(np.tanh(x) @ w)
        np.testing.assert_allclose(np.load("a/b/0.npy"), e / e.sum(1, keepdims=True), 1e-5)


def test_arrays_of_every_type_and_order_pass_through(fusee, folder):
    names = {"pred": bool, "c64": np.complex64, "c128": np.complex128, "bf16": ml_dtypes.bfloat16}
    names |= {f"f{bits}": f"float{bits}" for bits in [16, 32, 64]}
    for bits in [2, 4, 8, 16, 32, 64]:
        names |= {f"s{bits}": f"int{bits}", f"u{bits}": f"uint{bits}"}
    narrow = [name for name in dir(ml_dtypes) if re.match("float[468]_(?!e5m3)", name)]
    names |= {name.replace("float", "f").replace("_", ""): name for name in narrow}
    values = np.random.default_rng(0).uniform(0.1, 2, (2, 3, 4))
    arrays = [(values * (1 + 2j if name[0] == "c" else 1)).astype(t) for name, t in names.items()]
    arrays[0] = values > 1
    lines = [f"x{i} = {name}[2,3,4] parameter({i})" for i, name in enumerate(names)]
    everything = ", ".join(f"x{i}" for i in range(len(names)))
    (folder / "all.hlo").write_text(f"e {{ {' '.join(lines)} r = tuple({everything}) }}")

    def big_endian(x):
        return x.astype(x.dtype.newbyteorder(">")) if x.dtype.isbuiltin == 1 else x

    for form in [np.asarray, np.asfortranarray, big_endian]:
        for i, x in enumerate(arrays):
            np.save(f"{i}.npy", form(x))
        arguments = [f"--arg={i}.npy" for i in range(len(arrays))]
        succeeded(fusee("run", "all.hlo", *arguments, "--out", "out"))
        for i, x in enumerate(arrays):
            result = np.load(f"out/{i}.npy")
            assert result.dtype == x.dtype or result.dtype.kind == "V"
            assert (result.shape, result.tobytes()) == (x.shape, x.tobytes()), x.dtype


@pytest.mark.parametrize("text", [LAYER, NEGATE])
def test_text_is_read_however_it_was_saved(fusee, folder, text):
    forms = [
        text.encode(),
        text.replace("\n", "\r\n").replace("  ", "\t").rstrip().encode("utf-8-sig"),
        f"// Ça va\n{text}/* The end. */".encode("latin-1"),
        text.encode("utf-16"),
    ]
    path, outputs = folder / "mon modèle.txt", set()
    for form in forms:
        path.write_bytes(form)
        outputs.add(succeeded(fusee("run", path, "--random", "0")))
    assert len(outputs) == 1


def test_wrong_arguments_are_named(fusee, folder):
    assert "takes 2 arguments (f32[64,128], f32[128,128]), and is given 0" in refused(
        fusee("run", "layer.hlo")
    )
    np.save("x.npy", np.zeros((64, 128), np.float32))
    whole = (folder / "x.npy").read_bytes()
    (folder / "short.npy").write_bytes(whole[:-1])
    (folder / "huge.npy").write_bytes(
        whole.replace(b"64, 128), }" + b" " * 15, b"9" * 18 + b", 128),}")
    )
    np.save("words.npy", np.array(["a"]))
    for file, message in [
        ("x.npy", "argument 1 must be f32[128,128], and x.npy holds f32[64,128]"),
        ("short.npy", "32767 bytes of data, which is wrong for f32[64,128]"),
        ("huge.npy", "32768 bytes of data, which is wrong for f32[999999999999999999,128]"),
        ("words.npy", "of NumPy's type U1, and must be f32"),
        ("layer.hlo", "not a .npy file"),
    ]:
        assert message in refused(fusee("run", "layer.hlo", "--arg", "x.npy", "--arg", file))


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_feeds_come_from_files_and_go_to_files(fusee, folder, device):
    (folder / "feeds.hlo").write_text(DOUBLE)
    np.save("x.npy", np.array([1, 2.5], ml_dtypes.bfloat16))
    np.save("n.npy", np.int32(21))
    run = ["run", "feeds.hlo", "--device", device, "--outfeed", "fed", "--infeed", "x.npy"]
    succeeded(fusee(*run, "--infeed", "n.npy"))
    assert np.load("fed/0.npy").view(ml_dtypes.bfloat16).tolist() == [2, 5]
    assert np.load("fed/1.npy") == 42
    assert "infeed" in refused(fusee(*run))
    message = refused(fusee(*run, "--infeed", "x.npy"))
    assert "i32[]" in message and "bf16[2]" in message


def test_bench_lists_each_step_with_its_roofline(fusee):
    lines = succeeded(fusee("bench", "layer.hlo", "--calls", "3")).splitlines()
    assert "the median of 3 calls" in lines[3]
    rows = [line for line in lines if re.search(r"\d%  (memory|arithmetic) ", line)]
    for name in ["tanh (<b>&.py:3)", "exponential, reduce, divide", "matmul", "copy of 32.8 kB"]:
        assert sum(name in row for row in rows) == 1, lines
    assert sum(float(re.search(r"([\d.]+)%", row)[1]) for row in rows) == pytest.approx(100, 0.01)


def test_explain_gives_reasons_and_keeps_names_as_text(fusee):
    tags, texts = set(), []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attributes):
            links = [value for name, value in attributes if name in ("href", "src")]
            assert all(link.startswith("#") for link in links)
            tags.add(tag)

        def handle_data(self, data):
            texts.append(data)

    page = succeeded(fusee("explain", "layer.hlo"))
    Reader().feed(page)
    assert "svg" in tags and "script" not in tags and "<b>&" not in page
    for text in [
        "<b>&.py:3",
        "layer.hlo:8 e = f32[64,128] exponential(d)",
        "The f32[64,128] of tanh is an operand of matmul, which a library does.",
        "The f32[64,128] of divide is a result of the program.",
        "Argument 0 is changed or returned, and the caller keeps it.",
    ]:
        assert text in "".join(texts)


def test_explain_shows_where_a_sharded_program_gathers(fusee, folder):
    (folder / "cut.mlir").write_text(SHARDED)
    page = succeeded(fusee("explain", "cut.mlir"))
    table = page.split("<h2>Operations that gather their operands</h2>")[1].split("<h2>")[0]
    assert "each of its 4 devices" in page and table.count("<tr><td>") == 1
    assert "<td>reverse<td>3.00 kB<td>cut.mlir:6 <code>%z = stablehlo.reverse %y" in table
    assert "gather their" not in succeeded(fusee("explain", "layer.hlo"))
    for words in [["run", "--random=0"], ["compile", "--target=sm_90", "--emit=executable"]]:
        assert "the program is for 4 devices" in refused(fusee(*words, "cut.mlir"))


def test_progress_appears_on_a_terminal_and_is_erased():
    terminal, theirs = pty.openpty()
    command = [sys.executable, "-m", "fusee", "compile", "/dev/stdin", "-o", "plan"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=theirs, env=environment) as child:
        os.close(theirs)
        # It reads until its input is closed, which is only once it has said so.
        shown = os.read(terminal, 100)
        child.communicate(LAYER.encode())
    shown += os.read(terminal, 1 << 16)
    os.close(terminal)
    assert child.returncode == 0
    assert b"Reading (" in shown and shown.endswith(b"\r\x1b[K")
