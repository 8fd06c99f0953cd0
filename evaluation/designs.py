"""Realistically corrupted metadata, and tests of simulated scores against metadata."""

import numpy as np
import pandas as pd

from q2_jointrpca.design.study_design import DesignOptions, parse_design
from q2_jointrpca.stats.association import MetadataTests, compare_with_metadata
from q2_jointrpca.stats.permutation_tests import DesignArrays

MISSING_SPELLINGS = ("NA", "n/a", "not provided", "missing: not collected", "#N/A")
# No rule recognises this name.
UNFAMILIAR_SUBJECT_NAME = "source"
MISSING_SHARE = 0.02


def corrupt_metadata(
    metadata: pd.DataFrame, column: str, subject_column: str | None, rng: np.random.Generator
) -> pd.DataFrame:
    """Return `metadata` as text, with integer codes and spelled-out missing values in `column`.

    The subjects become integer codes under UNFAMILIAR_SUBJECT_NAME.
    """
    values = metadata[column].astype(float)
    if values.nunique() == 2:
        values += 1
    is_missing = values.isna() | (rng.permutation(len(values)) < int(MISSING_SHARE * len(values)))
    spellings = rng.choice(MISSING_SPELLINGS, len(values))
    corrupted = metadata.assign(**{column: values.astype(str).mask(is_missing, spellings)})
    if subject_column is None:
        return corrupted
    subjects = pd.factorize(corrupted.pop(subject_column))[0] + 101
    return corrupted.assign(**{UNFAMILIAR_SUBJECT_NAME: subjects})


def compare_columns(
    scores: pd.DataFrame, metadata: pd.DataFrame, arrays: DesignArrays
) -> MetadataTests:
    """Test each column of `metadata` against `scores`, with the units of `arrays`."""
    sample_ids = "sample " + metadata.index.astype(str)
    options = DesignOptions(find_subjects=False)
    design = parse_design(metadata.set_axis(sample_ids), sample_ids, options, np.asarray)
    return compare_with_metadata(scores, design, design.columns, arrays)
