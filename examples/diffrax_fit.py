"""Recovers the rates of a predator-prey model from noisy counts, by differentiating its solver.

SciPy simulates the counts. Diffrax solves the Lotka-Volterra equations, and Optax fits them.
"""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from scipy.integrate import solve_ivp

RATES = {"birth": 1.1, "predation": 0.4, "growth": 0.1, "death": 0.5}
GUESS = [0.8, 0.3, 0.15, 0.7]
START = np.array([10.0, 3.0])
TIMES = np.linspace(0, 12, 49)
NOISE, STEPS = 0.02, 500
OPTIMISER = optax.adam(optax.cosine_decay_schedule(0.05, STEPS))


def slopes(time: float, counts: Array, rates: Array) -> Array:
    """How fast the prey and the predators multiply."""
    (prey, predators), (birth, predation, growth, death) = counts, rates
    return counts * jnp.array([birth - predation * predators, growth * prey - death])


def loss_of(log_rates: Array, observed: Array) -> Array:
    """The mean squared error of the counts' logarithms."""
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(slopes),
        diffrax.Tsit5(),
        t0=TIMES[0],
        t1=TIMES[-1],
        dt0=None,
        y0=START,
        args=jnp.exp(log_rates),
        saveat=diffrax.SaveAt(ts=TIMES),
        stepsize_controller=diffrax.PIDController(rtol=1e-5, atol=1e-5),
    )
    return jnp.mean(jnp.log(solution.ys / observed) ** 2)


@jax.jit
def improve(
    log_rates: Array, state: optax.OptState, observed: Array
) -> tuple[Array, optax.OptState]:
    """One step of Adam."""
    updates, state = OPTIMISER.update(jax.grad(loss_of)(log_rates, observed), state)
    return log_rates + updates, state


def main() -> None:
    """Prints each fitted rate beside the true one."""
    truth = solve_ivp(slopes, TIMES[[0, -1]], START, t_eval=TIMES, args=[RATES.values()], rtol=1e-6)
    observed = truth.y.T * np.random.default_rng(0).lognormal(0, NOISE, truth.y.T.shape)

    log_rates = jnp.log(jnp.array(GUESS))
    state = OPTIMISER.init(log_rates)
    for _ in range(STEPS):
        log_rates, state = improve(log_rates, state, observed)
    for (name, rate), fitted in zip(RATES.items(), jnp.exp(log_rates), strict=True):
        print(f"{name}: {fitted:.3f} (truly {rate})")


if __name__ == "__main__":
    main()
