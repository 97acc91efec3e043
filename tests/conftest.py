"""These tests run the installed `fusee` command and the examples, as a user would."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def fusee():
    """Run the command that is installed beside this Python."""

    def run(*arguments):
        command = [Path(sys.executable).with_name("fusee"), *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=900)

    return run
