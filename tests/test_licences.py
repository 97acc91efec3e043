"""The check of the dependencies' licences, and the notices that the wheel carries."""

import runpy
from importlib.metadata import distribution
from pathlib import Path

import pytest

SCRIPT = runpy.run_path(str(Path(__file__).parent.parent / "scripts/licences.py"))


@pytest.mark.parametrize(
    ("expression", "passes"),
    [
        ("MIT/Apache-2.0", True),
        ("GPL-3.0-only OR Apache-2.0 WITH LLVM-exception", True),
        ("(MIT OR Apache-2.0) AND Unicode-3.0", True),
        ("(MIT OR Apache-2.0) AND GPL-3.0-only", False),
        ("MIT AND (LGPL-2.1-only OR SSPL-1.0)", False),
        ("", False),
    ],
)
def test_only_permissive_licences_pass(expression, passes):
    assert SCRIPT["is_permissive"](expression) == passes


def test_the_wheel_carries_its_dependencies_notices():
    notices = distribution("fusee").read_text("licenses/LICENSE-THIRD-PARTY")
    assert "From encoding_rs" in notices
    assert "iced project and contributors" in notices
    assert "Permission is hereby granted" in notices
