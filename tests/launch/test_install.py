"""`make install` finds or fetches its Python, on a PATH of fakes."""

import importlib.metadata
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.launch.sandbox import write_script

ROOT = Path(__file__).parents[2]
RIGHT_PYTHON = f'exec "{sys.executable}" "$@"'
# A Python of another version fails the script's check, and this one has no network for pip.
OTHER_PYTHON = "exit 1"


@pytest.fixture
def programs(tmp_path):
    (folder := tmp_path / "bin").mkdir()
    for tool in ("bash", "cp", "dirname", "mkdir"):
        (folder / tool).symlink_to(shutil.which(tool))
    write_script(folder / "python3", OTHER_PYTHON)
    write_script(tmp_path / "right", RIGHT_PYTHON)
    return folder


def find(programs, *arguments):
    environment = {"PATH": str(programs), "HOME": str(programs.parent)}
    command = [ROOT / "launch" / "find_python.sh", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("program", "body"),
    [
        ("bin/python3.14", RIGHT_PYTHON),
        ("bin/python3", RIGHT_PYTHON),
        (".pyenv/versions/3.14.2/bin/python3", RIGHT_PYTHON),
        ("bin/uv", '[ "$2" = install ] || echo "$HOME/right"'),
        ("bin/micromamba", 'mkdir -p "$5/bin" && cp "$HOME/right" "$5/bin/python3"'),
    ],
)
def test_the_right_python_is_found_or_fetched(programs, program, body):
    (path := programs.parent / program).parent.mkdir(parents=True, exist_ok=True)
    write_script(path, body)
    found = find(programs)
    assert (found.returncode, found.stdout) == (0, f"{sys.executable}\n")


def test_one_line_says_what_to_install(programs):
    write_script(programs / "uv", "echo pages of trouble >&2; exit 2")
    failed = find(programs)
    assert (failed.returncode, failed.stdout) == (1, "")
    assert failed.stderr.splitlines()[1:] == [
        "error: Install Python 3.14 from python.org, with its venv module. The download failed; "
        f"see {programs.parent}/.cache/hast_jax/python_download.log."
    ]


def test_a_named_python_is_checked_and_not_replaced(programs):
    write_script(programs / "python3.14", RIGHT_PYTHON)
    assert "PYTHON=python3 is not Python 3.14" in find(programs, "python3").stderr
    assert find(programs, programs.parent / "right").stdout == f"{sys.executable}\n"


def test_every_file_names_the_same_version():
    version = (ROOT / ".python-version").read_text().strip()
    assert f"python_requires = =={version}.*" in (ROOT / "setup.cfg").read_text()
    assert f'"py{version.replace(".", "")}"' in (ROOT / "pyproject.toml").read_text()


def test_the_cuda_extra_is_the_newest_that_jax_offers():
    offered = importlib.metadata.metadata("jax").get_all("Provides-Extra")
    newest = max(int(extra[4:]) for extra in offered if re.fullmatch(r"cuda\d+", extra))
    assert f"\ncuda =\n    jax[cuda{newest}]\n" in (ROOT / "setup.cfg").read_text()


@pytest.mark.parametrize(("extras", "installed"), [("", "dev"), ("cuda,gcs", "dev,cuda,gcs")])
def test_make_adds_extras_to_an_environment_that_lacks_them(tmp_path, extras, installed):
    if extras:
        (tmp_path / "installed").touch()
    command = ["make", "--dry-run", "install", f"VENV={tmp_path}", f"EXTRAS={extras}"]
    assert f"--editable '.[{installed}]'" in subprocess.check_output(command, cwd=ROOT, text=True)
