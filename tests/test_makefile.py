"""How `make` chooses the interpreter for .venv."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture
def checkout(tmp_path):
    """A Makefile whose PATH has a `python3` of another version, and whose .venv was made by it."""
    for name in ("Makefile", ".python-version"):
        shutil.copy(ROOT / name, tmp_path)
    for path in (tmp_path / "bin/python3", tmp_path / ".venv/bin/python", tmp_path / ".venv/bin/pip"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("#!/bin/sh\nexit 1\n")
        path.chmod(0o755)
    (tmp_path / "bin/cat").symlink_to(shutil.which("cat"))
    (tmp_path / ".venv/installed").touch()
    return tmp_path


def make_venv(checkout):
    command = [shutil.which("make"), ".venv/pyvenv.cfg"]
    return subprocess.run(
        command, cwd=checkout, env={"PATH": checkout / "bin"}, capture_output=True, text=True
    )


def test_a_missing_interpreter_stops_with_the_fix_and_keeps_the_venv(checkout):
    result = make_venv(checkout)
    assert result.returncode != 0
    assert "pyenv install 3.14" in result.stderr
    assert (checkout / ".venv/installed").exists()


def test_a_venv_of_another_version_is_replaced_once(checkout):
    (checkout / "bin/python3.14").symlink_to(Path(sys.executable).resolve())
    assert make_venv(checkout).returncode == 0
    assert "version = 3.14." in (checkout / ".venv/pyvenv.cfg").read_text()
    assert not (checkout / ".venv/installed").exists()

    (checkout / ".venv/installed").touch()
    assert make_venv(checkout).returncode == 0
    assert (checkout / ".venv/installed").exists()
