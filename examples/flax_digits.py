"""Trains a convolutional network with Flax and Optax to read handwritten digits.

The 1,797 images of 8 by 8 pixels are E. Alpaydin's, as scikit-learn ships them.
"""

import jax
import numpy as np
import optax
from flax import linen
from flax.training.train_state import TrainState
from jax import Array
from sklearn.datasets import load_digits

EPOCHS, BATCH, HELD_OUT = 8, 50, 297


class Network(linen.Module):
    """Two convolutions, and a dense layer that gives a logit for each digit."""

    @linen.compact
    def __call__(self, images: Array) -> Array:
        x = linen.relu(linen.Conv(16, (3, 3))(images))
        x = linen.relu(linen.GroupNorm(8)(linen.Conv(32, (3, 3))(x)))
        x = linen.max_pool(x, (2, 2), strides=(2, 2))
        return linen.Dense(10)(x.reshape(len(x), -1))


@jax.jit
def train_step(state: TrainState, images: Array, labels: Array) -> tuple[TrainState, Array]:
    """The state after one batch, and that batch's loss."""

    def loss_of(params: optax.Params) -> Array:
        logits = state.apply_fn(params, images)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    loss, gradients = jax.value_and_grad(loss_of)(state.params)
    return state.apply_gradients(grads=gradients), loss


def main() -> None:
    """Prints each epoch's last loss, and then the accuracy on images that were held out."""
    digits = load_digits()
    images, labels = np.float32(digits.images[..., None] / 16), digits.target
    random = np.random.default_rng(0)
    test, train = np.split(random.permutation(len(labels)), [HELD_OUT])

    network = Network()
    params = network.init(jax.random.key(0), images[:1])
    state = TrainState.create(apply_fn=network.apply, params=params, tx=optax.adamw(3e-3))
    for epoch in range(1, EPOCHS + 1):
        for batch in random.permutation(train).reshape(-1, BATCH):
            state, loss = train_step(state, images[batch], labels[batch])
        print(f"epoch {epoch}: loss {loss:.4f}")

    accuracy = np.mean(network.apply(state.params, images[test]).argmax(-1) == labels[test])
    print(f"accuracy on held-out images: {accuracy:.3f}")


if __name__ == "__main__":
    main()
