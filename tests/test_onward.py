"""Exchange of tables and results with other programs."""

import resource
import subprocess
import sys
import tracemalloc

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import q2_jointrpca as jr
from q2_jointrpca import example_data

from .support import assert_frames_close

pytestmark = pytest.mark.filterwarnings(
    "ignore::q2_jointrpca.JointRPCAWarning", "ignore::FutureWarning"
)
COHORT = example_data.cohort(12)


def make_anndata(omic, matrix_type=sparse.csr_matrix):
    table = COHORT.tables[omic]
    features = COHORT.taxonomy.reindex(table.columns).dropna(axis=1).rename_axis(None)
    return anndata.AnnData(
        matrix_type(table.to_numpy(np.float32)), pd.DataFrame(index=table.index), features
    )


def make_mudata():
    return mudata.MuData({omic: make_anndata(omic) for omic in COHORT.tables})


@pytest.mark.parametrize("matrix_type", [np.array, sparse.csr_matrix, sparse.csc_matrix])
def test_anndata_is_accepted_as_a_table(matrix_type, tmp_path):
    data = make_anndata("microbes", matrix_type)
    data.write_h5ad(tmp_path / "gut.h5ad")
    expected = jr.fit(COHORT.tables["microbes"]).scores
    backed = anndata.read_h5ad(tmp_path / "gut.h5ad", backed="r")
    for source in (data, data[::-1], backed, jr.read_tables(tmp_path)):
        model = jr.rpca(source)
        assert_frames_close(model.scores, expected)
        assert model.feature_loadings()["annotation"].str.contains("g__Genus").all()
    assert model.omics == ["gut"]


def test_mudata_is_accepted_as_several_tables(tmp_path):
    make_mudata().write(tmp_path / "study.h5mu")
    for source in (make_mudata(), jr.read_tables(tmp_path / "study.h5mu")):
        model = jr.fit(source)
        assert sorted(model.omics) == sorted(COHORT.tables)
        assert_frames_close(model.scores, jr.fit(COHORT.tables).scores, 1e-5)


def test_a_sparse_anndata_never_becomes_dense():
    data = anndata.AnnData(sparse.eye(20_000, 30_000, format="csr"))
    tracemalloc.start()
    assert jr.prepare_tables(data)["table1"].values.nnz == 20_000
    assert tracemalloc.get_traced_memory()[1] < 50e6
    tracemalloc.stop()


def test_results_are_written_back_by_id():
    data = make_mudata()
    model = jr.fit({omic: table.iloc[:0:-1, 1:] for omic, table in COHORT.tables.items()})
    model.write_to(data)
    for container in (data, data["proteins"]):
        expected = model.scores.reindex(container.obs_names)
        assert np.allclose(container.obsm["X_jointrpca"], expected, equal_nan=True)
    loadings = data["proteins"].varm["jointrpca_loadings"]
    assert np.isnan(loadings[0]).all()
    assert np.allclose(loadings[1:], model.loadings.loc[data["proteins"].var_names[1:]])
    microbes = make_anndata("microbes")
    factors = jr.vsp(microbes, 2)
    factors.write_to(microbes)
    assert microbes.obs["vsp_community"].tolist() == factors.sample_clusters.tolist()
    assert np.allclose(microbes.obsm["X_vsp"], factors.sample_factors)
    with pytest.raises(ValueError, match="none of the model's samples"):
        model.write_to(anndata.AnnData(np.ones((3, 3))))


def test_saved_models_contain_their_results_as_tsv(tmp_path):
    names = {"microbes-001": "=cmd", "microbes-002": 'a "b"\tc'}
    tables = {omic: table.rename(columns=names) for omic, table in COHORT.tables.items()}
    model = jr.fit(tables)
    factors = jr.vsp(tables["microbes"], 2)
    model.save(tmp_path / "joint")
    factors.save(tmp_path / "vsp")

    def read_tsv(name):
        return pd.read_table(tmp_path / name, index_col=0).rename({"'=cmd": "=cmd"})

    assert_frames_close(read_tsv("joint/scores.tsv")[model.axis_names], model.scores, 1e-12)
    assert_frames_close(read_tsv("joint/loadings.tsv")[model.axis_names], model.loadings, 1e-8)
    assert_frames_close(read_tsv("joint/axes.tsv")["proportion"], model.proportion_explained, 1e-12)
    assert_frames_close(read_tsv("vsp/features.tsv")[["F1", "F2"]], factors.feature_factors, 1e-12)
    assert read_tsv("vsp/samples.tsv")["community"].tolist() == factors.sample_clusters.tolist()
    assert "\n=cmd" not in (tmp_path / "joint/loadings.tsv").read_text()


def test_to_biom_round_trips_and_rejects_missing_or_negative_values():
    tables = jr.prepare_tables(COHORT.tables)
    actual = tables.to_biom("proteins").to_dataframe(dense=True).T
    assert_frames_close(actual, COHORT.tables["proteins"], 0)
    with pytest.raises(ValueError, match="name must be one of"):
        tables.to_biom()
    with_missing = jr.prepare_tables(actual.where(actual > 3))
    with pytest.raises(ValueError, match="set blanks_as_zeros"):
        with_missing.to_biom()
    assert with_missing.to_biom(blanks_as_zeros=True).sum() == actual[actual > 3].sum().sum()
    with pytest.raises(ValueError, match="negative value"):
        jr.apply_transforms(tables).to_biom("proteins", blanks_as_zeros=True)


@pytest.mark.parametrize("transform", ["rclr", "clr", "log", "standardize", "none"])
def test_transformed_values_are_those_of_the_formula(transform):
    table = COHORT.tables["microbes"].astype(float)
    logs = np.log(table + 1 if transform == "clr" else table.where(table > 0))
    expected = {
        "log": logs,
        "standardize": (table - table.mean()) / table.std(ddof=0),
        "none": table,
    }
    actual = jr.apply_transforms(jr.prepare_tables(table, "t", transform)).to_frames()["t"]
    centred = logs.sub(logs.mean(axis=1), axis=0)
    assert np.allclose(actual, expected.get(transform, centred), equal_nan=True)


@pytest.mark.calibration
def test_a_report_is_written_under_a_cluster_nodes_memory_limit(tmp_path):
    code = (
        "import q2_jointrpca as jr; from q2_jointrpca import example_data, report; "
        "report.summarize(jr.fit(example_data.cohort(10).tables), 'page')"
    )
    limit = (5 * 10**9,) * 2
    subprocess.run(
        [sys.executable, "-c", code],
        cwd=tmp_path,
        check=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, limit),
    )
    assert "vegaEmbed" in (tmp_path / "page/vega.js").read_text(encoding="utf-8")
