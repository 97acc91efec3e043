"""Generates text with GPT-2 on Fusee and on XLA, and compares their speed and their tokens.

The model is plain JAX. All that differs between the two runs is the `jax_platforms` option.
"""

import argparse
import json
import multiprocessing
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from jax import Array, lax
from safetensors.numpy import load_file
from tokenizers import Tokenizer

MODEL_FILES = ("config.json", "tokenizer.json", "model.safetensors")
TIE = 1e-4
"""Where the two best logits are closer than this, rounding may pick either token."""
TIMED_RUNS = 3

Weights = dict[str, Array]
Cache = list[tuple[Array, Array]]
"""For each layer, the keys and the values: [heads, positions, head width]."""


@dataclass(frozen=True)
class Config:
    """The model's sizes."""

    layers: int
    heads: int
    width: int
    context: int
    epsilon: float

    @staticmethod
    def load(folder: Path) -> "Config":
        """Reads the sizes from a model's folder."""
        fields = json.loads((folder / "config.json").read_text())
        names = ("n_layer", "n_head", "n_embd", "n_positions", "layer_norm_epsilon")
        return Config(*(fields[name] for name in names))


def forward(
    config: Config, weights: Weights, cache: Cache, tokens: Array, start: Array
) -> tuple[Cache, Array]:
    """Feeds `tokens` in at position `start`. Returns the new cache and the next token's logits."""

    def norm(name: str, x: Array) -> Array:
        centred = x - x.mean(-1, keepdims=True)
        unit = centred * lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + config.epsilon)
        return unit * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def dense(name: str, x: Array) -> Array:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    positions = start + jnp.arange(len(tokens))
    visible = jnp.arange(cache[0][0].shape[1]) <= positions[:, None]
    x = weights["wte.weight"][tokens] + weights["wpe.weight"][positions]
    new_cache = []
    for layer, (keys, values) in enumerate(cache):
        block = f"h.{layer}"
        projected = dense(f"{block}.attn.c_attn", norm(f"{block}.ln_1", x))
        q, k, v = projected.reshape(len(tokens), 3, config.heads, -1).transpose(1, 2, 0, 3)
        keys = lax.dynamic_update_slice_in_dim(keys, k, start, axis=1)
        values = lax.dynamic_update_slice_in_dim(values, v, start, axis=1)
        new_cache.append((keys, values))
        scores = jnp.einsum("hqd,hkd->hqk", q, keys) * q.shape[-1] ** -0.5
        attention = jax.nn.softmax(jnp.where(visible, scores, -jnp.inf))
        mixed = jnp.einsum("hqk,hkd->qhd", attention, values).reshape(x.shape)
        x = x + dense(f"{block}.attn.c_proj", mixed)
        hidden = jax.nn.gelu(dense(f"{block}.mlp.c_fc", norm(f"{block}.ln_2", x)))
        x = x + dense(f"{block}.mlp.c_proj", hidden)
    return new_cache, weights["wte.weight"] @ norm("ln_f", x[-1])


def generate(config: Config, count: int, weights: Weights, prompt: Array) -> tuple[Array, Array]:
    """The `count` greedy tokens after `prompt`, and by how much each one's logit won."""

    def choose(logits: Array) -> tuple[Array, Array]:
        best, tokens = lax.top_k(logits, 2)
        return tokens[:1], best[:1] - best[1:]

    def step(state: tuple[Cache, Array], position: Array) -> tuple[Any, Any]:
        cache, logits = forward(config, weights, *state, position)
        token, margin = choose(logits)
        return (cache, token), (token, margin)

    empty = jnp.zeros((config.heads, len(prompt) + count, config.width // config.heads))
    cache, logits = forward(config, weights, [(empty, empty)] * config.layers, prompt, jnp.int32(0))
    token, margin = choose(logits)
    _, (tokens, margins) = lax.scan(step, (cache, token), len(prompt) + jnp.arange(count - 1))
    return jnp.append(token, tokens), jnp.append(margin, margins)


@dataclass(frozen=True)
class Run:
    """What one platform generated, and how fast."""

    tokens: list[int]
    margins: list[float]
    compile_seconds: float
    tokens_per_second: float


def run(platform: str, folder: Path, prompt: list[int], count: int) -> Run:
    """Compiles and times the model. A process can choose its platform only once."""
    jax.config.update("jax_platforms", platform)
    jax.config.update("jax_default_matmul_precision", "highest")
    stored = load_file(folder / "model.safetensors")
    weights = {name.removeprefix("transformer."): array for name, array in stored.items()}
    arguments = jax.device_put((weights, np.array(prompt, np.int32)))
    # Keeps each compiler's one-time start-up out of its compile time.
    jax.block_until_ready(jnp.arange(4) + 1)

    lowered = jax.jit(partial(generate, Config.load(folder), count)).lower(*arguments)
    start = perf_counter()
    compiled = lowered.compile()
    compile_seconds = perf_counter() - start

    seconds = []
    for _ in range(TIMED_RUNS):
        start = perf_counter()
        tokens, margins = jax.device_get(compiled(*arguments))
        seconds.append(perf_counter() - start)
    speed = count / statistics.median(seconds)
    return Run(tokens.tolist(), margins.tolist(), compile_seconds, speed)


def run_apart(platform: str, folder: Path, prompt: list[int], count: int) -> Run:
    """Calls `run` in a new process."""
    print(f"Running on JAX platform {platform!r} ...", flush=True)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(run, platform, folder, prompt, count).result()


def compare_tokens(fusee: Run, xla: Run) -> tuple[bool, str]:
    """Whether the tokens agree, up to the first tie, and a sentence that says so."""
    for index, (ours, theirs) in enumerate(zip(fusee.tokens, xla.tokens, strict=True)):
        if ours != theirs:
            margin = xla.margins[index]
            verdict = "part at a tie" if margin < TIE else "DIFFER"
            return margin < TIE, (
                f"The tokens {verdict} at token {index + 1}, "
                f"where XLA's two best logits are {margin:.2g} apart."
            )
    return True, f"All {len(xla.tokens)} greedy tokens are the same as XLA's."


def model_folder(model: str) -> Path:
    """`model` if it is a folder, or else where that Hugging Face model was downloaded to."""
    if Path(model).is_dir():
        return Path(model)
    print(f"Fetching {model} from Hugging Face (kept for later runs) ...", flush=True)
    paths = [hf_hub_download(model, name) for name in MODEL_FILES]
    return Path(paths[-1]).parent


def main() -> int:
    """Runs the comparison, and returns the exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The best way to learn a new language is")
    parser.add_argument("--tokens", type=int, default=64, help="how many tokens to generate")
    parser.add_argument("--model", default="openai-community/gpt2", help="a name or a folder")
    parser.add_argument("--platform", default="fusee", help="fusee or fusee_cuda")
    parser.add_argument("--baseline", default="cpu", help="XLA's platform: cpu or cuda")
    options = parser.parse_args()

    folder = model_folder(options.model)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    prompt = tokenizer.encode(options.prompt).ids
    room = Config.load(folder).context - len(prompt)
    if not prompt:
        parser.error("the prompt is empty")
    if not 1 <= options.tokens <= room:
        parser.error(f"after this prompt the model has room for 1 to {room} tokens")

    fusee = run_apart(options.platform, folder, prompt, options.tokens)
    xla = run_apart(options.baseline, folder, prompt, options.tokens)
    print(f"\n{tokenizer.decode(prompt + fusee.tokens)}\n")
    print(f"{'':8}{'compile (s)':>12}{'tokens/s':>12}")
    for name, result in (("Fusee", fusee), ("XLA", xla)):
        print(f"{name:8}{result.compile_seconds:12.3f}{result.tokens_per_second:12.1f}")
    agree, sentence = compare_tokens(fusee, xla)
    print(f"\n{sentence}")
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
