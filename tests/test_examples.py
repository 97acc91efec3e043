"""The short examples, each run as a user would and held to a result that is known without Fusee."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from needs import require
from scipy import stats

EXAMPLES = Path(__file__).parent.parent / "examples"


def run(name, *arguments, platform="fusee", status=0):
    command = [sys.executable, EXAMPLES / name, *arguments]
    env = {**os.environ, "JAX_PLATFORMS": platform}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


def figures(output):
    """The number after each `name: ` that starts a line."""
    return {name: float(text) for name, text in re.findall(r"^(.+): ([\d.]+)", output, re.M)}


def test_resnet_names_the_photograph_as_it_does_on_xla():
    require("hub")
    ours, theirs = (
        {label: float(text) for text, label in re.findall(r"(\S+) +(.+)", output)}
        for output in [run("resnet50.py"), run("resnet50.py", platform="cpu")]
    )
    assert ours["espresso"] > 0.5
    assert ours == pytest.approx(theirs, rel=1e-3)


def test_resnet_refuses_a_file_that_is_no_image():
    assert "cannot identify image file" in run("resnet50.py", __file__, status=2)


def test_flax_learns_to_read_digits():
    assert figures(run("flax_digits.py"))["accuracy on held-out images"] > 0.95


def test_diffrax_recovers_the_rates():
    rates = {"birth": 1.1, "predation": 0.4, "growth": 0.1, "death": 0.5}
    assert figures(run("diffrax_fit.py")) == pytest.approx(rates, rel=0.03)


def test_numpyro_finds_the_posterior_that_quadrature_does():
    effects, errors = np.array([[28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])
    mean, spread = np.meshgrid(np.linspace(-20, 30, 200), np.arange(0.05, 80, 0.1))
    likelihoods = stats.norm.pdf(effects, mean[..., None], np.hypot(spread[..., None], errors))
    density = stats.norm.pdf(mean, 0, 5) * stats.cauchy.pdf(spread, 0, 5) * likelihoods.prod(-1)
    exact = {"mean": np.average(mean, None, density), "spread": np.average(spread, None, density)}
    # That is over five standard errors of the sampler.
    assert figures(run("numpyro_schools.py")) == pytest.approx(exact, abs=0.3)
