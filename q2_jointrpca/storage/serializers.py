"""Serializers, from which the schema is composed.

Each converts one type of value to a JSON entry of the header, and to the files that it names.
"""

import json
from dataclasses import KW_ONLY, dataclass, fields
from pathlib import Path
from types import SimpleNamespace
from typing import Any, get_args, get_type_hints

import numpy as np
import pandas as pd
from scipy import sparse

from .._utils.tsv import escape_formulas, unescape_formulas, write_rows

REQUIRED = object()  # the default of a field that every header has


class StorageError(ValueError):
    """A stored directory is damaged, inconsistent, or from a later release."""


def validate_stored(condition: bool | np.bool_, message: str) -> None:
    """Raise StorageError with `message` unless `condition` is true."""
    if not condition:
        raise StorageError(message)


def validate_stored_array(name: str, array: np.ndarray, *shape: int, finite: bool = True) -> None:
    """Raise StorageError unless `array` has `shape` and, if `finite`, only finite values."""
    validate_stored(array.shape == shape, f"{name} has shape {array.shape}; expected {shape}.")
    validate_stored(
        not finite or np.isfinite(array).all(), f"{name} has values that are not finite."
    )


def resolve_file(directory: Path, name: str) -> Path:
    """Return the path of the file `name`, which must be directly in `directory`."""
    validate_stored(Path(name).name == name, f"{name!r} is not a file of the directory.")
    return directory / name


class Serializer:
    """Stores a JSON value in the header itself. Subclasses store other types."""

    def write(self, value: Any, directory: Path, name: str) -> Any:
        """Return the header entry of `value`, and write its files with the prefix `name`."""
        return value.item() if isinstance(value, np.generic) else value

    def read(self, entry: Any, directory: Path, annotation: Any) -> Any:
        """Return the value of the header `entry`. `annotation` is its field's declared type."""
        return entry


class ArraySerializer(Serializer):
    def write(self, value: np.ndarray, directory: Path, name: str) -> str:
        with (directory / f"{name}.npy").open("wb") as file:
            # Given the file itself, numpy writes to it in C, and can ignore an I/O error.
            np.save(SimpleNamespace(write=file.write), value, allow_pickle=False)
        return f"{name}.npy"

    def read(self, entry: str, directory: Path, annotation: Any) -> np.ndarray:
        return np.load(resolve_file(directory, entry), allow_pickle=False)


class IndexSerializer(Serializer):
    def write(self, value: pd.Index, directory: Path, name: str) -> str:
        (directory / f"{name}.json").write_text(json.dumps(value.tolist()), encoding="utf-8")
        return f"{name}.json"

    def read(self, entry: str, directory: Path, annotation: Any) -> pd.Index:
        text = resolve_file(directory, entry).read_text(encoding="utf-8")
        return pd.Index(json.loads(text), dtype=object)


class SparseSerializer(Serializer):
    ARRAY_NAMES = ("data", "indices", "indptr")

    def write(self, value: sparse.csr_array, directory: Path, name: str) -> dict:
        files = {
            array_name: ArraySerializer().write(
                getattr(value, array_name), directory, f"{name}.{array_name}"
            )
            for array_name in self.ARRAY_NAMES
        }
        return {"shape": [int(size) for size in value.shape], **files}

    def read(self, entry: dict, directory: Path, annotation: Any) -> sparse.csr_array:
        arrays = tuple(
            ArraySerializer().read(entry[array_name], directory, np.ndarray)
            for array_name in self.ARRAY_NAMES
        )
        matrix = sparse.csr_array(arrays, shape=tuple(entry["shape"]))
        matrix.check_format(full_check=True)
        return matrix


class FrameSerializer(Serializer):
    def write(self, value: pd.DataFrame, directory: Path, name: str) -> dict:
        file = directory / f"{name}.tsv"
        escaped = escape_formulas(value)
        header = [str(name) for name in (escaped.index.name or "id", *escaped.columns)]
        write_rows(file, [header], escaped.reset_index(allow_duplicates=True))
        type_names = [
            dtype.name if isinstance(dtype, np.dtype) and dtype.kind in "biuf" else "text"
            for dtype in (value.index.dtype, *value.dtypes)
        ]
        names = [value.index.name, *map(str, value.columns)]
        return {
            "file": file.name,
            "rows": len(value),
            "columns": names,
            "types": type_names,
            "guarded": True,
        }

    def read(self, entry: dict, directory: Path, annotation: Any) -> pd.DataFrame:
        file = resolve_file(directory, entry["file"])
        types = [object if type_name == "text" else type_name for type_name in entry["types"]]
        frame = pd.read_csv(
            file,
            sep="\t",
            header=0,
            names=range(len(types)),
            dtype=dict(enumerate(types)),
            keep_default_na=False,
            na_values=[""],
            float_precision="round_trip",
        ).set_index(0)
        expected = entry["rows"]
        validate_stored(
            len(frame) == expected, f"{file.name} has {len(frame):,} rows; expected {expected:,}."
        )
        index_name, *columns = entry["columns"]
        if entry.get("guarded"):
            frame = unescape_formulas(frame)
        return frame.set_axis(columns, axis=1).rename_axis(index_name)


class OptionalSerializer(Serializer):
    def __init__(self, inner: Serializer) -> None:
        self.inner = inner

    def write(self, value: Any, directory: Path, name: str) -> Any:
        return None if value is None else self.inner.write(value, directory, name)

    def read(self, entry: Any, directory: Path, annotation: Any) -> Any:
        return None if entry is None else self.inner.read(entry, directory, get_args(annotation)[0])


class TupleSerializer(Serializer):
    """Stores a tuple as a JSON array."""

    def __init__(self, inner: Serializer) -> None:
        self.inner = inner

    def write(self, value: tuple, directory: Path, name: str) -> list:
        return [
            self.inner.write(item, directory, f"{name}.{index}") for index, item in enumerate(value)
        ]

    def read(self, entry: list, directory: Path, annotation: Any) -> tuple:
        return tuple(self.inner.read(item, directory, get_args(annotation)[0]) for item in entry)


@dataclass(frozen=True)
class Field:
    serializer: Serializer
    _: KW_ONLY
    attribute: str | None = None  # the dataclass field's name, if it differs from the stored key
    default: Any = REQUIRED  # the entry of a header that was written before this field existed


class RecordSerializer(Serializer):
    """Stores a dataclass instance as a JSON object."""

    def __init__(self, **specs: Serializer | Field) -> None:
        self.fields = {
            key: spec if isinstance(spec, Field) else Field(spec) for key, spec in specs.items()
        }

    def write(self, value: Any, directory: Path, name: str) -> dict:
        attributes = {key: field.attribute or key for key, field in self.fields.items()}
        if unknown := {field.name for field in fields(value)} - set(attributes.values()):
            raise TypeError(
                f"The schema lacks the fields {sorted(unknown)} of {type(value).__name__}."
            )
        prefix = f"{name}." if name else ""
        return {
            key: field.serializer.write(getattr(value, attributes[key]), directory, prefix + key)
            for key, field in self.fields.items()
        }

    def read(self, entry: dict, directory: Path, annotation: Any) -> Any:
        """Build an instance of `annotation`, and call its `validate_consistency` if it has one."""
        field_types = get_type_hints(annotation)
        values = {}
        for key, field in self.fields.items():
            attribute = field.attribute or key
            item = entry[key] if field.default is REQUIRED else entry.get(key, field.default)
            values[attribute] = field.serializer.read(item, directory, field_types[attribute])
        record = annotation(**values)
        if hasattr(record, "validate_consistency"):
            record.validate_consistency()
        return record
