"""Atomic writes: output is complete or absent, even if the process is killed."""

import json
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

STAGING_NAME = ".q2-jointrpca-unfinished"
# Lists the files of a write while they are renamed, so that the next write can roll them back.
JOURNAL_NAME = f"{STAGING_NAME}.json"


@contextmanager
def stage_directory(
    directory: Path, entry_name: str, replaced: Collection[str] = ()
) -> Iterator[Path]:
    """Yield a staging directory, whose files move into `directory` if no exception is raised.

    A new `directory` appears in one rename. In an existing one, the file `entry_name`, which
    readers open first, exists only while all others do, and the files `replaced` are deleted.
    """
    is_new = not directory.exists()
    # The parent of an existing directory may be read-only, or on another file system.
    staging_path = _get_sibling_staging_path(directory) if is_new else directory / STAGING_NAME
    _roll_back(directory)
    shutil.rmtree(staging_path, ignore_errors=True)  # left by a killed process
    staging_path.mkdir(parents=True)
    try:
        yield staging_path
        if is_new:
            staging_path.replace(directory)
        else:
            _commit(staging_path, directory, entry_name, replaced)
    finally:
        shutil.rmtree(staging_path, ignore_errors=True)
        _roll_back(directory)


@contextmanager
def stage_file(file: Path) -> Iterator[Path]:
    """Yield a staging path, which is renamed to `file` if no exception is raised."""
    staging_path = _get_sibling_staging_path(file)
    try:
        yield staging_path
        staging_path.replace(file)
    finally:
        staging_path.unlink(missing_ok=True)


def validate_empty_directory(directory: Path) -> None:
    """Raise FileExistsError if `directory` has files, except those of an interrupted write."""
    ignored_names = {
        STAGING_NAME,
        JOURNAL_NAME,
        *(path.parts[0] for path in _read_journal(directory)),
    }
    if directory.exists() and any(path.name not in ignored_names for path in directory.iterdir()):
        raise FileExistsError(f"{directory} is not empty. Write to a new directory.")


def is_interrupted(directory: Path) -> bool:
    return (directory / STAGING_NAME).exists() or (directory / JOURNAL_NAME).exists()


def _get_sibling_staging_path(path: Path) -> Path:
    return path.with_name(f"{STAGING_NAME}-{path.name}")


def _commit(
    staging_path: Path, directory: Path, entry_name: str, replaced: Collection[str]
) -> None:
    written_names = {
        path.relative_to(staging_path).as_posix()
        for path in staging_path.rglob("*")
        if path.is_file()
    }
    other_names = sorted(written_names - {entry_name})
    obsolete_names = sorted(set(replaced) - written_names)
    journal = json.dumps([entry_name, *obsolete_names, *other_names])
    (staging_path / JOURNAL_NAME).write_text(journal, encoding="utf-8")
    (staging_path / JOURNAL_NAME).replace(directory / JOURNAL_NAME)
    for name in (entry_name, *obsolete_names):
        (directory / name).unlink(missing_ok=True)
    for name in (*other_names, entry_name):
        (directory / name).parent.mkdir(exist_ok=True)
        (staging_path / name).replace(directory / name)
    shutil.rmtree(staging_path)
    (directory / JOURNAL_NAME).unlink()


def _read_journal(directory: Path) -> list[Path]:
    """Return the relative paths of an interrupted write, with its entry file first."""
    if not (directory / JOURNAL_NAME).is_file():
        return []
    paths = map(Path, json.loads((directory / JOURNAL_NAME).read_text(encoding="utf-8")))
    # The journal is untrusted input, so paths outside the directory are ignored.
    return [path for path in paths if directory.resolve() in (directory / path).resolve().parents]


def _roll_back(directory: Path) -> None:
    for path in _read_journal(directory):
        (directory / path).unlink(missing_ok=True)
        if len(path.parts) > 1:
            with suppress(OSError):  # the subdirectory still has files
                (directory / path).parent.rmdir()
    (directory / JOURNAL_NAME).unlink(missing_ok=True)
