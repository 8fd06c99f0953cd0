"""Saving and loading a result as a directory of files, which a JSON header describes."""

import json
import re
import zlib
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import pandas as pd

from .._utils.atomic_write import stage_directory, validate_empty_directory
from .._utils.tsv import escape_formulas, write_rows
from .migrations import migrate_record
from .schema import SCHEMAS, VERSION
from .serializers import StorageError, resolve_file, validate_stored

HEADER_FILE_NAME = "header.json"
BLOCK_BYTES = 2**20

Result = TypeVar("Result", bound="Stored")


class Stored:
    """A result that can be saved and loaded."""

    STORAGE_KIND: ClassVar[str]  # the key in SCHEMAS, and the name of the QIIME 2 type

    def save(self, path: str | Path) -> None:
        """Write the directory that ``qiime tools export`` would give.

        Parameters
        ----------
        path : str or Path
            A new or empty directory.
        """
        validate_empty_directory(Path(path))
        with stage_directory(Path(path), HEADER_FILE_NAME) as directory:
            record = SCHEMAS[self.STORAGE_KIND].write(self, directory, "")
            self._write_exports(directory)
            files = sorted(directory.iterdir())
            header = {
                "kind": self.STORAGE_KIND,
                "version": VERSION,
                "files": {file.name: file.stat().st_size for file in files},
                "checksums": {
                    **{file.name: _compute_file_checksum(file) for file in files},
                    HEADER_FILE_NAME: _compute_record_checksum(record),
                },
                "record": record,
            }
            (directory / HEADER_FILE_NAME).write_text(
                json.dumps(header, indent=1), encoding="utf-8"
            )

    @classmethod
    def load(cls: type[Result], path: str | Path) -> Result:
        """Load a result that this release, or any earlier one, saved at `path`.

        Parameters
        ----------
        path : str or Path
            A directory that `save` wrote, or that ``qiime tools export`` gave.

        Returns
        -------
        object
            An instance of this class.
        """
        directory = Path(path)
        header = read_header(directory, cls.STORAGE_KIND)
        try:
            _verify_checksums(directory, header)
            return SCHEMAS[cls.STORAGE_KIND].read(migrate_record(header), directory, cls)
        except KeyError as error:
            raise StorageError(f"Not a valid {cls.STORAGE_KIND}: {error} is missing.") from error
        except (OSError, ValueError, TypeError, IndexError, AttributeError, EOFError) as error:
            raise StorageError(f"Not a valid {cls.STORAGE_KIND}: {error}") from error

    def validate_consistency(self) -> None:
        """Raise StorageError if the fields are inconsistent. `load` calls this."""

    def _write_exports(self, directory: Path) -> None:
        """Write extra files for other programs to `directory`. `load` does not parse them."""


def read_header(directory: Path, kind: str) -> dict:
    """Read the header in `directory`, and validate its `kind`, version and file sizes."""
    try:
        header = json.loads((directory / HEADER_FILE_NAME).read_text(encoding="utf-8"))
        validate_stored(header["kind"] == kind, f"{HEADER_FILE_NAME} describes a {header['kind']}.")
        validate_stored(
            header["version"] <= VERSION,
            f"it has format version {header['version']}, and this release reads up to {VERSION}. "
            "Upgrade q2-jointrpca.",
        )
        for name, expected in header["files"].items():
            size = resolve_file(directory, name).stat().st_size
            validate_stored(size == expected, f"{name} has {size:,} bytes; expected {expected:,}.")
    except KeyError as error:
        raise StorageError(f"Not a valid {kind}: {HEADER_FILE_NAME} lacks {error}.") from error
    except (OSError, ValueError, TypeError) as error:
        raise StorageError(f"Not a valid {kind}: {error}") from error
    return header


def write_export_tsv(table: pd.DataFrame, file: Path) -> None:
    """Write `table` and its index as TSV that R, Excel and pandas read with default options."""
    # R would mangle column names that contain spaces or hyphens.
    table = table.reset_index().rename(columns=lambda name: re.sub(r"[ -]", "_", name))
    table = escape_formulas(table)
    write_rows(file, [list(table.columns)], table)


def _verify_checksums(directory: Path, header: dict) -> None:
    if (checksums := header.get("checksums")) is None:  # early releases wrote none
        return
    checksum = _compute_record_checksum(header["record"])
    validate_stored(checksum == checksums[HEADER_FILE_NAME], f"{HEADER_FILE_NAME} is damaged.")
    for name in header["files"]:
        validate_stored(
            _compute_file_checksum(resolve_file(directory, name)) == checksums[name],
            f"{name} is damaged.",
        )


def _compute_file_checksum(file: Path) -> int:
    checksum = 0
    with file.open("rb") as stream:
        while block := stream.read(BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _compute_record_checksum(record: Any) -> int:
    return zlib.crc32(json.dumps(record).encode())
