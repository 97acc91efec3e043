"""The GPT-2 example, on a tiny model with random weights."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

EXAMPLE = Path(__file__).parent.parent / "examples/gpt2.py"
WORDS = [f"w{i}" for i in range(50)]
WIDTH, LAYERS, CONTEXT = 32, 2, 24


def write_model(folder):
    random = np.random.default_rng(0)
    shapes = {"wte.weight": (len(WORDS), WIDTH), "wpe.weight": (CONTEXT, WIDTH)}
    layers = {"ln_f": (WIDTH,)}
    for layer in range(LAYERS):
        layers |= {
            f"h.{layer}.ln_1": (WIDTH,),
            f"h.{layer}.ln_2": (WIDTH,),
            f"h.{layer}.attn.c_attn": (WIDTH, 3 * WIDTH),
            f"h.{layer}.attn.c_proj": (WIDTH, WIDTH),
            f"h.{layer}.mlp.c_fc": (WIDTH, 4 * WIDTH),
            f"h.{layer}.mlp.c_proj": (4 * WIDTH, WIDTH),
        }
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    weights = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    save_file(weights, folder / "model.safetensors")

    sizes = {"n_layer": LAYERS, "n_head": 4, "n_embd": WIDTH, "n_positions": CONTEXT}
    (folder / "config.json").write_text(json.dumps({**sizes, "layer_norm_epsilon": 1e-5}))
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    tokenizer = {
        "version": "1.0",
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": WORDS[0]},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


def run_example(folder, tokens):
    write_model(folder)
    command = [sys.executable, EXAMPLE, "w1 w2 w3", "--model", folder, "--tokens", str(tokens)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def test_fusee_generates_the_tokens_that_xla_does(tmp_path):
    done = run_example(tmp_path, 16)
    assert done.returncode == 0, done.stderr
    assert done.stdout.endswith("All 16 greedy tokens are the same as XLA's.\n")


def test_too_many_tokens_are_refused(tmp_path):
    done = run_example(tmp_path, CONTEXT)
    assert done.returncode == 2
    assert "room for 1 to 21 tokens" in done.stderr
