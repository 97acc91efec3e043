"""Where the package's libraries are. Importing this does not import JAX."""

import sys
from pathlib import Path


def library() -> Path:
    """The shared library that holds the plugin and the command."""
    folder = Path(__file__).parent / "_library"
    for path in folder.glob("lib*"):
        return path
    raise RuntimeError(f"Fusee's library is missing from {folder}: install the package again")


def nvidia_library_dirs() -> list[Path]:
    """Where NVIDIA's wheels, which the `cuda` extra installs, keep their libraries."""
    folders = (Path(root, "nvidia").absolute() for root in sys.path)
    return [folder for folder in folders if folder.is_dir()]
