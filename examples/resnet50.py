"""Says what a photograph shows, with Microsoft's pretrained ResNet-50.

The default photograph is scikit-image's cup of coffee, by Rachel Michetti (CC0).
"""

import argparse
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import snapshot_download
from jax import Array, lax
from PIL import Image, ImageOps
from safetensors.numpy import load_file
from skimage import data

BLOCKS_PER_STAGE = (3, 4, 6, 3)
SIDE, BORDER = 224, 16
"""The model sees a central square of this side, with this much cut from each edge."""
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def classify(weights: dict[str, Array], images: Array) -> Array:
    """The probability of each class, for images of shape [batch, channels, height, width]."""

    def convolve(name: str, x: Array, stride: int = 1) -> Array:
        """A convolution, and the batch normalisation that follows each."""
        filters = weights[f"{name}.convolution.weight"]
        margin = filters.shape[-1] // 2
        x = lax.conv(x, filters, (stride, stride), [(margin, margin)] * 2)
        mean, variance, scale, bias = (
            weights[f"{name}.normalization.{part}"][:, None, None]
            for part in ("running_mean", "running_var", "weight", "bias")
        )
        return (x - mean) * lax.rsqrt(variance + 1e-5) * scale + bias

    x = jax.nn.relu(convolve("resnet.embedder.embedder", images, stride=2))
    edges = [(0, 0), (0, 0), (1, 1), (1, 1)]
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), edges)
    for stage, blocks in enumerate(BLOCKS_PER_STAGE):
        for block in range(blocks):
            name = f"resnet.encoder.stages.{stage}.layers.{block}"
            stride = 2 if stage > 0 and block == 0 else 1
            shortcut = convolve(f"{name}.shortcut", x, stride) if block == 0 else x
            x = jax.nn.relu(convolve(f"{name}.layer.0", x))
            x = jax.nn.relu(convolve(f"{name}.layer.1", x, stride))
            x = jax.nn.relu(convolve(f"{name}.layer.2", x) + shortcut)
    logits = x.mean((2, 3)) @ weights["classifier.1.weight"].T + weights["classifier.1.bias"]
    return jax.nn.softmax(logits)


def prepare(image: Image.Image) -> np.ndarray:
    """A batch of one image, as the model was trained on."""
    square = ImageOps.fit(ImageOps.exif_transpose(image).convert("RGB"), (SIDE + 2 * BORDER,) * 2)
    pixels = np.asarray(ImageOps.crop(square, BORDER), np.float32) / 255
    return ((pixels - MEAN) / DEVIATION).transpose(2, 0, 1)[None]


def main() -> None:
    """Prints the three likeliest classes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", nargs="?", help="a JPEG, a PNG or the like")
    parser.add_argument("--model", default="microsoft/resnet-50", help="a name or a folder")
    options = parser.parse_args()
    try:
        image = Image.open(options.image) if options.image else Image.fromarray(data.coffee())
    except OSError as error:
        parser.error(str(error))

    folder = Path(options.model)
    if not folder.is_dir():
        files = ["config.json", "model.safetensors"]
        folder = Path(snapshot_download(options.model, allow_patterns=files))
    labels = json.loads((folder / "config.json").read_text())["id2label"]
    weights = load_file(folder / "model.safetensors")

    probabilities = jax.jit(classify)(weights, prepare(image))[0]
    for probability, label in zip(*lax.top_k(probabilities, 3), strict=True):
        print(f"{probability:<10.5g} {labels[str(label)]}")


if __name__ == "__main__":
    main()
