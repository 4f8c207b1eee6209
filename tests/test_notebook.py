"""The tour runs from top to bottom, and its first cell installs only what is missing."""

import importlib.metadata
import importlib.util
import json
import subprocess
from pathlib import Path

import pytest

TOUR = Path(__file__).parents[1] / "experiments" / "tour.ipynb"
CELLS = json.loads(TOUR.read_text(encoding="utf-8"))["cells"]


def test_the_tour_is_stored_without_outputs():
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in CELLS)


def test_the_tour_runs(tmp_path, monkeypatch):
    nbclient, nbformat, _ = map(pytest.importorskip, ["nbclient", "nbformat", "ipykernel"])
    monkeypatch.delenv("MPLBACKEND", raising=False)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    tour = nbclient.execute(nbformat.read(TOUR, as_version=4), cwd=tmp_path, timeout=300)
    outputs = [output for cell in tour.cells for output in cell.get("outputs", [])]
    printed = "".join(output.get("text", "") for output in outputs)
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 6
    assert "The same to the last bit: True" in printed
    assert "AQUCB(" in printed and "array(" not in printed.lower()


@pytest.fixture
def install(monkeypatch):
    """Runs the install cell on a pretended machine, and returns the commands that it would have run."""
    code = "".join(next(cell["source"] for cell in CELLS if cell["id"] == "install"))

    def install(source="", *, installed=False):
        commands = []
        with monkeypatch.context() as patch:
            patch.setattr(subprocess, "run", lambda command, check: commands.append(command))
            patch.setattr(importlib.util, "find_spec", lambda name: installed or None)
            exec(code.replace('SOURCE = ""', f"SOURCE = {source!r}"), {})
        return commands

    return install


def test_it_installs_from_the_source_and_keeps_jax(install, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (checkout := tmp_path / "jaxagg").mkdir()
    kept = {f"{name}=={importlib.metadata.version(name)}" for name in ("jax", "jaxlib")}
    # A checkout called jaxagg must reach pip as a path, or pip would look the name up.
    for source, passed in ("jaxagg", str(checkout.resolve())), ("git+file:///x", "git+file:///x"):
        (command,) = install(source)
        assert passed in command and "jaxagg" not in command and kept <= set(command)


@pytest.mark.parametrize("source", ["", "jaxagg", "jaxagg==0.1.0"])
def test_it_never_installs_by_name(install, source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="SOURCE must be"):
        install(source)


def test_it_leaves_an_installed_copy_alone(install):
    assert install("git+file:///x", installed=True) == []
