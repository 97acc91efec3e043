"""These tests run the installed `fusee` command and the examples, as a user would."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def fusee():
    """Run the command that is installed beside this Python, or else FUSEE_TEST_COMMAND."""
    program = os.environ.get("FUSEE_TEST_COMMAND", "").split()

    def run(*arguments):
        command = [*(program or [Path(sys.executable).with_name("fusee")]), *arguments]
        # That command may be emulated.
        limit = 7200 if program else 900
        return subprocess.run(command, capture_output=True, text=True, timeout=limit)

    return run
