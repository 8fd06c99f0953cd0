"""Writes are atomic, and never overwrite the user's files."""

import resource
import shutil
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import pandas as pd
import pytest

import q2_jointrpca as jr
from q2_jointrpca import report
from q2_jointrpca._utils.atomic_write import STAGING_NAME
from q2_jointrpca.io import writing
from q2_jointrpca.report.common.elements import Page, Section, Table
from q2_jointrpca.report.common.html import write_page

from .support import create_sample_metadata, simulate_small_tables

TABLES = jr.prepare_tables(simulate_small_tables(200))


@pytest.fixture(scope="module")
def model():
    return jr.fit(TABLES)


@contextmanager
def limit_file_size(size):
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


WRITERS = {
    "model": lambda model, path: model.save(path),
    "tables": lambda model, path: TABLES.save(path),
    "tsv": lambda model, path: jr.write_tables(TABLES, path),
    "biom": lambda model, path: jr.write_tables(TABLES, path, "biom"),
    "report": lambda model, path: report.summarize(model, path),
    "graphml": lambda model, path: model.feature_network().write_graphml(path),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_failed_write_raises_leaves_no_files_and_can_be_retried(model, tmp_path, kind):
    WRITERS[kind](model, tmp_path / "first")
    max_size = max(file.stat().st_size for file in tmp_path.rglob("*") if file.is_file())
    with pytest.raises(OSError, match="too large"), limit_file_size(max_size - 100):
        WRITERS[kind](model, tmp_path / "second")
    assert [path.name for path in tmp_path.iterdir()] == ["first"]
    WRITERS[kind](model, tmp_path / "second")
    assert (tmp_path / "second").exists()


def test_an_interrupted_export_leaves_no_tables(tmp_path, monkeypatch):
    def write_and_interrupt(table, file):
        file.write_text("feature-id\ta\tb\nx\t1\t2\n")
        raise KeyboardInterrupt

    monkeypatch.setattr(writing, "_write_tsv", write_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        jr.write_tables(TABLES, tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_killed_export_is_rejected_on_read_and_replaced_on_write(tmp_path):
    jr.write_tables(TABLES, tmp_path / STAGING_NAME)
    with pytest.raises(ValueError, match="was interrupted"):
        jr.read_tables(tmp_path)
    jr.write_tables(TABLES, tmp_path)
    assert list(jr.read_tables(tmp_path)) == list(TABLES)


@pytest.mark.parametrize("name", ["index.html", "report.css", "data/checks.tsv"])
def test_report_does_not_overwrite_user_files(model, tmp_path, name):
    (tmp_path / "data").mkdir()
    (tmp_path / name).write_text("user-file")
    with pytest.raises(FileExistsError, match=name):
        report.summarize(model, tmp_path)
    assert [file.read_text() for file in tmp_path.rglob("*.*")] == ["user-file"]


def test_a_report_replaces_an_earlier_one(model, tmp_path):
    def list_files(directory):
        return {file.relative_to(directory).as_posix() for file in directory.rglob("*.*")}

    report.summarize(model, tmp_path / "new")
    report.summarize(
        model, tmp_path / "old", create_sample_metadata(model.scores, x=model.scores["PC1"])
    )
    assert list_files(tmp_path / "old") > list_files(tmp_path / "new")
    (tmp_path / "old" / "data" / "user-file.tsv").write_text("user-file")
    report.summarize(model, tmp_path / "old")
    assert list_files(tmp_path / "old") == list_files(tmp_path / "new") | {"data/user-file.tsv"}


@pytest.mark.parametrize("write", [jr.write_tables, jr.MultiOmicTables.save])
def test_exported_formulas_are_escaped(tmp_path, write):
    frame = pd.DataFrame([[1, -2.5], [3, 4]], ["=1+1", "@a"], ["+x", "-y"])
    names = pd.DataFrame({"=name": ["=2+2", "-1"]}, frame.columns)
    write(jr.prepare_tables(frame, "=omic", "none", feature_metadata=names), tmp_path)
    cells = [cell for file in tmp_path.glob("*.tsv") for cell in file.read_text().split()]
    assert "'=2+2" in cells
    assert {cell for cell in cells if cell[0] in "=+-@"} <= {"-2.5", "-1"}


def write_small_page(directory, name="new"):
    table = Table(name=name, title="t", caption="h", preview=pd.DataFrame({"x": [1]}))
    write_page(
        Page(title="t", findings=[], sections=[Section(title="s", parts=[table])]), directory
    )


def read_files(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.stat().st_size for path in files}


def capture_kill_states(write, root, monkeypatch):
    """Run `write`, and copy `root` before each rename or deletion, as a kill would leave it."""
    states = []

    def wrap(function):
        def copy_and_call(*args, **kwargs):
            states.append(shutil.copytree(root, root.with_name(f"killed-{len(states)}")))
            return function(*args, **kwargs)

        return copy_and_call

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink", "rmdir"):
            patch.setattr(Path, name, wrap(getattr(Path, name)))
        write(root / "output")
    return states


ONE_TABLE = jr.prepare_tables(pd.DataFrame([[1, 2], [3, 4]]))
KILLED_WRITERS = {
    "header.json": ONE_TABLE.save,
    "manifest.tsv": lambda directory: jr.write_tables(ONE_TABLE, directory),
    "index.html": write_small_page,
}


@pytest.mark.parametrize(
    ("entry_name", "initial_state"),
    [
        *product(["header.json", "manifest.tsv"], ["absent", "empty"]),
        ("index.html", "earlier report"),
    ],
)
def test_killed_write_is_atomic_and_can_be_retried(
    entry_name, initial_state, tmp_path, monkeypatch
):
    write = KILLED_WRITERS[entry_name]
    output = tmp_path / "root" / "output"
    (output.parent if initial_state == "absent" else output).mkdir(parents=True)
    if initial_state == "earlier report":
        write_small_page(output, "old")
        (output / "data" / "user-file.tsv").write_text("user-file")
    initial_files = read_files(output)
    states = capture_kill_states(write, output.parent, monkeypatch)
    expected = read_files(output)
    assert len(states) >= 2
    for state in states:
        files = read_files(state / "output")
        if files == expected:
            continue
        assert initial_state != "absent" or not (state / "output").exists()
        if entry_name in files:
            assert expected.items() <= files.items() or (
                initial_files.items() <= files.items() and initial_files
            )
        write(state / "output")
        assert read_files(state) == read_files(output.parent)
