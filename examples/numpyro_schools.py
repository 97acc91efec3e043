"""Samples the hierarchical model of the eight schools with NumPyro's NUTS.

The data are D. Rubin's (1981): what coaching added to test scores at each school.
"""

import jax
import numpy as np
import numpyro
from numpyro.distributions import HalfCauchy, Normal
from numpyro.infer import MCMC, NUTS

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
STANDARD_ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def model() -> None:
    """Each school's true effect is drawn around a common mean, with a common spread."""
    mean = numpyro.sample("mean", Normal(0, 5))
    spread = numpyro.sample("spread", HalfCauchy(5))
    with numpyro.plate("schools", len(EFFECTS)):
        offsets = numpyro.sample("offsets", Normal())
        numpyro.sample("effects", Normal(mean + spread * offsets, STANDARD_ERRORS), obs=EFFECTS)


def main() -> None:
    """Prints the posterior of the mean and of the spread."""
    sampler = MCMC(
        NUTS(model),
        num_warmup=500,
        num_samples=2500,
        num_chains=4,
        chain_method="vectorized",
        progress_bar=False,
    )
    sampler.run(jax.random.key(0))
    samples = sampler.get_samples()
    for name in ("mean", "spread"):
        print(f"{name}: {samples[name].mean():.2f} (standard deviation {samples[name].std():.2f})")


if __name__ == "__main__":
    main()
