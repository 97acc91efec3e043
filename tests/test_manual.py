"""Runs the fenced blocks of the README and the manual. A block's first line says what it is:

    sh, python      It runs, and must succeed.
    console         Each `$` line runs, and must print the lines below it. `...` is any text.
    rust            `cargo test` runs it, as a doctest of the crate `fusee`.
    text            It is output, and nothing checks it.
    ANY file:NAME   It is saved under that name, for later blocks.

Further words are `needs:X`, for a key of `needs.NEEDS`; `fails`, where the exit status is 1; and
`ci`, for commands that CI runs around these tests. A page's blocks share one folder, and each is a
test, so they cannot be run out of order.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from needs import require
from test_processes import OPEN_MPI

ROOT = Path(__file__).parent.parent
FOR_CONTRIBUTORS = {"architecture.md", "testing.md"}
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = [page for page in PAGES if page.name not in FOR_CONTRIBUTORS]
FENCE = re.compile(r"^( *)```(.*)\n((?:.*\n)*?)\1```$", re.M)

# Commands that would start these tests again, or build Fusee again: where CI runs each, and how.
RUN_BY_CI = {
    "scripts/test": (".ci/run", "scripts/test"),
    "scripts/demo": (".ci/run", "scripts/demo"),
    "scripts/wheel": ("scripts/test", "scripts/wheel"),
    "pip install .": ("scripts/setup.sh", "pip wheel"),
    "pip install dist/fusee-*.whl": ("scripts/test", "install_wheel"),
    "pip install -r examples/requirements.txt": ("scripts/test", "examples/requirements.txt"),
}


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    language: str
    words: dict[str, str]
    text: str


def blocks(page):
    source = page.read_text()
    for fence in FENCE.finditer(source):
        language, *words = fence[2].split() or [""]
        line = source.count("\n", 0, fence.start()) + 1
        yield Block(
            page, line, language, dict(word.partition(":")[::2] for word in words), fence[3]
        )


BLOCKS = [block for page in MANUAL for block in blocks(page) if block.language != "text"]


@pytest.fixture(scope="module")
def folder_of():
    """A folder for each page, which looks like the checkout. It lies within it, for `cargo run`."""
    (ROOT / "target").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=ROOT / "target") as scratch:

        def folder_of(page):
            folder = Path(scratch, page.stem)
            if not folder.exists():
                for part in ["benchmarks", "docs", "examples"]:
                    shutil.copytree(ROOT / part, folder / part)
                (folder / "crates").symlink_to(ROOT / "crates")
            return folder

        yield folder_of


def run(block, folder, *command):
    """What a command prints on standard output, in a shell where nothing has chosen a platform."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    tools = [sys.executable, *filter(None, [env.get("FUSEE_TEST_PTXAS")])]
    env["PATH"] = os.pathsep.join([*map(os.path.dirname, tools), env["PATH"]])
    done = subprocess.run(
        command, cwd=folder, env=env | OPEN_MPI, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == int("fails" in block.words), done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("block", BLOCKS, ids=lambda block: f"{block.page.name}:{block.line}")
def test_a_block_does_what_the_page_says(block, folder_of):
    assert set(block.words) <= {"ci", "fails", "file", "needs"}
    if "needs" in block.words:
        require(block.words["needs"])
    folder, shell = folder_of(block.page), ["bash", "-euo", "pipefail", "-c"]

    if name := block.words.get("file"):
        later = [other for other in blocks(block.page) if other.line > block.line]
        assert any(name in other.text for other in later), f"no later block uses {name}"
        (folder / name).write_text(block.text)
    elif "ci" in block.words:
        for line in block.text.splitlines():
            script, spelling = RUN_BY_CI[line.partition("#")[0].strip()]
            assert re.search(rf"^[^#\n]*{re.escape(spelling)}", (ROOT / script).read_text(), re.M)
    elif block.language == "sh":
        run(block, folder, *shell, block.text)
    elif block.language == "python":
        run(block, folder, sys.executable, "-c", block.text)
    elif block.language == "console":
        assert block.text.startswith("$ ")
        for session in re.split(r"^\$ ", block.text, flags=re.M)[1:]:
            command, _, shown = session.partition("\n")
            printed = run(block, folder, *shell, command)
            pattern = ".*".join(map(re.escape, re.split(r"\.\.\.\n?", shown)))
            assert re.fullmatch(pattern, printed, re.S), f"`{command}` printed:\n{printed}"
    else:
        assert (block.language, block.words) == ("rust", {}), "nothing runs this block"
        include = f'include_str!("../../../{block.page.relative_to(ROOT)}")'
        assert include in (ROOT / "crates/fusee/src/lib.rs").read_text()


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", FENCE.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            anchors = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
            assert anchor in anchors, f"{path}#{anchor}"


def test_the_settings_page_has_every_variable():
    read, listed = (
        set(re.findall(r"FUSEE_[A-Z_]+", (ROOT / path).read_text()))
        for path in ["crates/fusee/src/options.rs", "docs/settings.md"]
    )
    assert listed == read
