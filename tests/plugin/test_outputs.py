"""The plugin's writers of q2-types' formats, against the readers that other plugins use."""

import numpy as np
import pandas as pd
import pytest
from q2_types.distance_matrix import LSMatFormat
from qiime2 import Artifact, Metadata
from qiime2.plugin import ValidationError
from skbio import DistanceMatrix, OrdinationResults

import q2_jointrpca as jr
from q2_jointrpca.plugin import outputs
from q2_jointrpca.plugin.outputs import convert_to_metadata

from ..support import simulate_small_tables

UNUSUAL_IDS = ["007", "1e5", "NA", "null", "a;b", "5'-end", "two words", "µ-β", "[1]"]


@pytest.fixture(scope="module")
def model():
    def replace_ids(ids):
        return [*UNUSUAL_IDS, *ids[len(UNUSUAL_IDS) :]]

    table = simulate_small_tables(300)["microbes"]
    return jr.fit(
        [table.set_axis(replace_ids(table.index)).set_axis(replace_ids(table.columns), axis=1)]
    )


def test_biplot_round_trips_exactly(model):
    expected = model.biplot()
    artifact = Artifact.import_data("PCoAResults", outputs.write_biplot(expected))
    artifact.validate("max")
    actual = artifact.view(OrdinationResults)
    for attribute in ("samples", "features"):
        assert list(getattr(actual, attribute).index) == list(getattr(expected, attribute).index)
    for attribute in ("samples", "features", "eigvals", "proportion_explained"):
        np.testing.assert_array_equal(getattr(actual, attribute), getattr(expected, attribute))


def round_trip_distances(scores):
    artifact = Artifact.import_data("DistanceMatrix", outputs.write_distances(scores, ["microbes"]))
    artifact.validate("max")
    return artifact.view(DistanceMatrix)  # rejects a matrix that is not symmetric and hollow


def test_distances_round_trip_to_ten_digits(model):
    expected = model.distance_matrix()
    actual = round_trip_distances(model.scores)
    assert actual.ids == expected.ids
    np.testing.assert_allclose(actual.data, expected.data, rtol=5.1e-10)


@pytest.mark.parametrize("indices", [[0], [2], [4], [0, 1, 2, 3]], ids=str)
def test_distances_keep_sample_ids_that_start_with_a_hash(indices):
    ids = [f"#s{index}" if index in indices else f"s{index}" for index in range(5)]
    positions = np.array([0.0, 1, 3, 7, 15])
    actual = round_trip_distances(pd.DataFrame({"PC1": positions}, ids))
    assert sorted(actual.ids) == sorted(ids)
    np.testing.assert_array_equal(actual.filter(ids).data, abs(positions[:, None] - positions))


def test_commas_in_sample_ids_are_rejected_only_if_q2_types_cannot_read_them(tmp_path):
    scores = pd.DataFrame({"PC1": [0.0, 1.0]}, ["a,b", "c"])
    reference_path = tmp_path / "distances.tsv"
    DistanceMatrix([[0, 1], [1, 0]], ids=scores.index).write(str(reference_path))
    try:
        LSMatFormat(reference_path, mode="r").validate()
    except ValidationError:  # q2-types 2024.5; 2026.10 accepts the file
        with pytest.raises(ValueError, match=r"commas .* IDs: 'a,b' \(from 'microbes'\). Rename"):
            round_trip_distances(scores)
    else:
        assert round_trip_distances(scores).ids == ("a,b", "c")


def test_error_lists_ids_with_a_line_break(model):
    biplot = model.biplot()
    biplot.features = biplot.features.rename({"007": "a\nb"})
    with pytest.raises(ValueError, match=r"line break. Rename 'a\\nb'"):
        outputs.write_biplot(biplot)


def round_trip_metadata(table):
    return Artifact.import_data("ImmutableMetadata", outputs.MetadataTable(table)).view(Metadata)


def test_written_metadata_equals_that_of_qiime2():
    count = len(UNUSUAL_IDS)
    table = pd.DataFrame(
        {
            "number": [np.nan, 1e-300, -1e22, *np.random.default_rng(0).normal(size=count - 3)],
            "integer": np.arange(count),
            "digits": [f"{n:03}" for n in range(count)],
            "text": [None, "", " padded ", "a\tb", "a\nb", '"', "#x", "NA", "é"],
            "flag": np.arange(count) > 3,
            "empty": [None] * count,
            "id": pd.Categorical(["x"] * count),
        },
        pd.Index(UNUSUAL_IDS, name="feature-id"),
    )
    pd.testing.assert_frame_equal(
        round_trip_metadata(table).to_dataframe(),
        convert_to_metadata(table).to_dataframe(),
        check_exact=False,
        rtol=1e-15,
    )


@pytest.mark.parametrize(("labels", "line_count"), [(["a", "7"], 3), (["007", None], 4)])
def test_types_directive_is_written_only_for_ambiguous_columns(labels, line_count):
    table = pd.DataFrame({"PC1": [0.5, -1], "label": labels}, pd.Index(["x", "y"], name="id"))
    directory = outputs.write_metadata(outputs.MetadataTable(table))
    assert len((directory.path / "metadata.tsv").read_text().splitlines()) == line_count
    assert (
        round_trip_metadata(table).to_dataframe().equals(convert_to_metadata(table).to_dataframe())
    )


def test_ids_that_parse_as_comments_or_headers_are_escaped():
    table = pd.DataFrame({"x": [1, 2, 3, 4]}, pd.Index(["#a", " #b", "id ", "c"], name="id"))
    with pytest.warns(jr.JointRPCAWarning, match="they now start with '_'"):
        assert round_trip_metadata(table).ids == ("_#a", "_#b", "_id", "c")


def test_error_lists_metadata_columns_with_infinite_values():
    table = pd.DataFrame({"finite": [1.0, 2.0], "ratio": [1.0, np.inf]})
    with pytest.raises(ValueError, match=r"infinite value, as in 'ratio'\.$"):
        outputs.write_metadata(outputs.MetadataTable(table))
