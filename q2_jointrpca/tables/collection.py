"""MultiOmicTables, and the conversion of the collections that callers pass to it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import biom
import numpy as np
import pandas as pd

from .._utils.formatting import format_truncated_list
from .._utils.validation import validate_boolean, validate_choice
from ..storage.directory import Stored
from .replaced_zeros import prepare_for_analysis, prepare_for_export
from .table import (
    OmicTable,
    TableLike,
    build_dropped_frame,
    coerce_table,
    get_modalities,
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MultiOmicTables(Mapping[str, OmicTable], Stored):
    """One or more tables by name, each with its transform, weight and annotations."""

    STORAGE_KIND = "MultiOmicTables"

    tables: tuple[OmicTable, ...]

    def __post_init__(self) -> None:
        if not self.tables:
            raise ValueError("tables is empty. Give at least one table.")
        name, count = Counter(iter(self)).most_common(1)[0]
        if count > 1:
            raise ValueError(
                f"Two tables are named {name!r}. If they are cohorts of one omic, join them with "
                "stack-tables. If they are different omics, give each its own name, as its key in "
                "the collection or with prepare-tables."
            )

    def __getitem__(self, name: str) -> OmicTable:
        return dict(zip(self, self.tables, strict=True))[name]

    def __iter__(self) -> Iterator[str]:
        return (table.name for table in self.tables)

    def __len__(self) -> int:
        return len(self.tables)

    def __repr__(self) -> str:
        shapes = (
            f"{name!r}: {len(table.sample_ids)} samples x {len(table.feature_ids)} features, "
            f"{table.transform}"
            for name, table in self.items()
        )
        return f"MultiOmicTables({'; '.join(shapes)})"

    def to_frames(self) -> dict[str, pd.DataFrame]:
        """Convert the tables to dense DataFrames.

        Returns
        -------
        dict of DataFrame
            By name, with samples as rows.
        """
        return {table.name: prepare_for_export(table).to_frame() for table in self.tables}

    def to_biom(self, name: str | None = None, *, blanks_as_zeros: bool = False) -> biom.Table:
        """Convert the table `name` to BIOM, for q2-feature-table. Its settings are omitted.

        Parameters
        ----------
        name : str, optional
            The table; needed if there are several.
        blanks_as_zeros : bool, default False
            Write 0 for a missing value, which a feature table cannot hold.

        Returns
        -------
        biom.Table
            The untransformed values.
        """
        validate_boolean("blanks_as_zeros", blanks_as_zeros)
        if name is not None or len(self) > 1:
            validate_choice("name", name, list(self))
        table = prepare_for_export(self.tables[0] if name is None else self[name])
        data = table.values.data
        table.reject_entries(data < 0, "negative value", "A feature table holds amounts only.")
        if not blanks_as_zeros:
            remedy = (
                "A feature table has no blanks: if they mean 'not detected', set blanks_as_zeros."
            )
            table.reject_entries(np.isnan(data), "missing value", remedy)
        return replace(table, values=table.magnitudes).to_biom()

    @property
    def dropped(self) -> pd.DataFrame:
        """Every sample and feature that was left out: table, axis, id, reason."""
        return build_dropped_frame((name, table.dropped) for name, table in self.items())


TableInput: TypeAlias = TableLike | MultiOmicTables
Tables: TypeAlias = TableInput | Mapping[str, TableInput] | Sequence[TableInput]


def coerce_tables(tables: Tables) -> MultiOmicTables:
    """Flatten and name `tables`.

    The precedence of names is: user-specified, collection key, file name, then ``table1``,
    ``table2``. The keys '0', '1', which QIIME 2 assigns to unnamed members, are ignored.
    """
    if isinstance(tables, MultiOmicTables):
        return tables
    flattened: list[OmicTable] = []
    for index, (key, member) in enumerate(list_members(tables)):
        flattened += _name_tables(member, None if key == str(index) else key, f"table{index + 1}")
    return MultiOmicTables(tables=tuple(flattened))


def prepare_analysis_tables(tables: Tables) -> MultiOmicTables:
    """Flatten and name `tables`, and restore their replaced zeros."""
    return MultiOmicTables(tables=tuple(map(prepare_for_analysis, coerce_tables(tables).tables)))


def coerce_single_table(table: TableInput, consumer: str, default_name: str = "table") -> OmicTable:
    """Convert `table` to one OmicTable. If it holds several, the error names `consumer`."""
    if get_modalities(table):
        table = coerce_tables(table)
    if not isinstance(table, MultiOmicTables):
        return coerce_table(table, default_name)
    if len(table) > 1:
        raise ValueError(
            f"{consumer} takes one table, but was given {format_truncated_list(table, 9)}."
        )
    return table.tables[0]


def list_members(collection: Any) -> list[tuple[str, Any]]:
    """Return the members of `collection`, each with its key, or else its index as a string."""
    collection = get_modalities(collection) or collection
    # QIIME 2's collections have items, but are not Mappings.
    if hasattr(collection, "items") and not isinstance(collection, pd.DataFrame):
        return [(str(key), member) for key, member in collection.items()]
    sequence = collection if isinstance(collection, list | tuple) else [collection]
    return [(str(index), member) for index, member in enumerate(sequence)]


def sanitize_file_names(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Sanitise `names` into file stems and QIIME 2 collection keys, unique and not in `taken`."""
    used_stems = {name.casefold() for name in taken}
    stems = []
    for index, name in enumerate(names):
        stem = re.sub(r"[^A-Za-z0-9_.+-]+", "_", name).strip(".")[:100] or "table"
        candidate = stem
        while candidate.casefold() in used_stems:
            candidate = f"{stem}-{index + 1}" if candidate == stem else f"{candidate}_"
        used_stems.add(candidate.casefold())
        stems.append(candidate)
    return stems


def _name_tables(member: TableInput, key: str | None, default_name: str) -> list[OmicTable]:
    if get_modalities(member):
        member = coerce_tables(member)
    if isinstance(member, MultiOmicTables) and len(member) > 1:
        return list(member.tables)
    table = coerce_single_table(member, "A member", key or default_name)
    if table.name_is_stated:
        return [table]
    return [replace(table, name=key or (default_name if table.has_default_name else table.name))]
