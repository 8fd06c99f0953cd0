"""The Joint-RPCA page's numbers, recomputed from real tables with pandas, numpy and scipy.

Modelled values are recomputed from the public scores and loadings. Where least squares stands in
for the solver's shrinkage, the test states a tolerance.
"""

import re
from dataclasses import dataclass
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import q2_jointrpca as jr
from evaluation.browser import open_report
from q2_jointrpca import report

from .rendered_page import get_marks, select_choice

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")
COLUMNS = ["diagnosis", "cohort", "fecal_calprotectin"]
MIN_PREVALENCE = 0.1
# Chart data has five significant digits.
CHART_TOLERANCE = 1e-4


@dataclass(frozen=True, kw_only=True)
class Report:
    tables: dict[str, pd.DataFrame]  # raw, samples x features
    metadata: pd.DataFrame
    model: jr.JointRPCAModel
    directory: Path

    def read_tsv(self, name):
        return pd.read_csv(self.directory / "data" / f"{name}.tsv", sep="\t")

    def read_text(self, start, end):
        html = (self.directory / "index.html").read_text(encoding="utf-8")
        return unescape(html.partition(start)[2].partition(end)[0]).replace("\u00a0", " ")

    def read_figure(self, name):
        return self.read_text(f'<figure id="{name}">', "</figure>")

    def read_check(self, name):
        return self.read_tsv("checks").set_index("Check").loc[name]

    def compute_logs(self):
        """Return each omic's logarithms of the retained features, with NaN for zeros."""
        return {
            omic: np.log(table.where(table > 0)).loc[:, (table > 0).mean() > MIN_PREVALENCE]
            for omic, table in self.tables.items()
        }


def write_report(tables, metadata, directory, **settings):
    model = jr.joint_rpca(tables, sample_metadata=metadata, zeros="missing", **settings)
    report.summarize(model, directory, metadata)
    return Report(tables=tables, metadata=metadata, model=model, directory=directory)


@pytest.fixture(scope="module")
def unadjusted(studies, tmp_path_factory):
    tables = studies.to_frames(studies.load_tables("franzosa-ibd"))
    metadata = studies.load_metadata("franzosa-ibd")[COLUMNS]
    directory = tmp_path_factory.mktemp("unadjusted")
    return write_report(tables, metadata, directory, min_feature_frequency=100 * MIN_PREVALENCE)


@pytest.fixture(scope="module")
def adjusted(unadjusted, tmp_path_factory):
    """A covariate, and 30 samples without species."""
    tables = unadjusted.tables | {"species": unadjusted.tables["species"].iloc[30:]}
    directory = tmp_path_factory.mktemp("adjusted")
    return write_report(tables, unadjusted.metadata, directory, covariates=["cohort"])


@pytest.fixture(scope="module")
def longitudinal(studies, tmp_path_factory):
    """One sparse table, with repeated subjects."""
    tables, metadata = studies.load_complete_samples("sleep-apnea")
    metadata = metadata[["exposure_type", "host_subject_id", "age"]]
    directory = tmp_path_factory.mktemp("longitudinal")
    return write_report(studies.to_frames(tables), metadata, directory)


@pytest.fixture(scope="module")
def page(browser, unadjusted):
    page, errors = open_report(browser, unadjusted.directory)
    yield page
    assert errors == []


def read_marks(page, figure, kind):
    return pd.DataFrame(get_marks(page, figure, kind))


def regress(response, *predictors):
    """Return the least-squares residuals, with an intercept."""
    design = np.column_stack((np.ones(len(response)), *predictors)).astype(float)
    return response - design @ np.linalg.lstsq(design, response, rcond=None)[0]


def compute_r_squared(response, column, *covariates):
    is_numeric = pd.api.types.is_numeric_dtype(column)
    predictors = column.rank() if is_numeric else pd.get_dummies(column)
    residuals = np.asarray(regress(response, predictors, *covariates))
    return 1 - np.sum(residuals**2) / np.sum(np.asarray(regress(response, *covariates)) ** 2)


def fit_table(logs, scores):
    """Fit sample offsets, and feature intercepts and slopes, to the observed entries.

    Return the offsets, and the coefficients as features x (intercept, axes).
    """
    design = np.column_stack((np.ones(len(logs)), scores.loc[logs.index]))
    mask = logs.notna().to_numpy()
    inverses = np.linalg.pinv(np.einsum("if,ia,ib->fab", mask, design, design))
    offsets = logs.mean(axis=1)
    for _ in range(20):
        products = logs.sub(offsets, axis=0).fillna(0).to_numpy().T @ design
        coefficients = np.einsum("fab,fb->fa", inverses, products)
        coefficients -= np.average(coefficients, axis=0, weights=mask.sum(axis=0))
        offsets = (logs - design @ coefficients.T).mean(axis=1)
    return offsets, pd.DataFrame(coefficients, logs.columns, ["intercept", *scores])


@pytest.fixture(scope="module")
def sums_of_squares(unadjusted):
    """Omics x (axes, total), of the fitted parts and of the centred logarithms."""
    scores = unadjusted.model.scores
    fitted = unadjusted.model.denoise()
    rows = {}
    for omic, logs in unadjusted.compute_logs().items():
        centred = logs.sub(fit_table(logs, scores)[0], axis=0)
        centred -= centred.mean()
        prevalence = logs.notna().mean()
        slopes = unadjusted.model.loadings.loc[logs.columns].div(np.sqrt(prevalence), axis=0)
        row = []
        for axis in scores:
            # Loadings have unit length. The fitted values give their scale.
            fitted_slopes = scores[axis] @ fitted[omic] / (scores[axis] ** 2).sum()
            scale = fitted_slopes.std() / slopes[axis].std()
            component = logs * 0 + scale * np.outer(scores[axis][logs.index], slopes[axis])
            row.append(((component - component.mean()) ** 2).sum().sum())
        rows[omic] = [*row, (centred**2).sum().sum()]
    return pd.DataFrame(rows, [*scores, "total"]).T


def test_title_counts_samples_and_omics(adjusted):
    samples = set().union(*(table.index for table in adjusted.tables.values()))
    assert adjusted.read_text("<h1>", "<") == f"Joint-RPCA of {len(samples)} samples and 2 omics"


def test_headline_variance_shares(unadjusted, sums_of_squares):
    pattern = r"(PC\d) explains ([\d.]+)% of the variance, most in (\w+) \(([\d.]+)%\)"
    matches = re.findall(pattern, unadjusted.read_text("<header>", "</header>"))
    assert [match[0] for match in matches] == ["PC1", "PC2", "PC3"]
    for axis, overall, omic, of_omic in matches:
        shares = 100 * sums_of_squares[axis] / sums_of_squares["total"]
        expected = 100 * sums_of_squares[axis].sum() / sums_of_squares["total"].sum()
        assert float(overall) == pytest.approx(expected, abs=0.15)
        assert omic == shares.idxmax()
        assert float(of_omic) == pytest.approx(shares.max(), abs=0.15)


def test_headline_associations(unadjusted):
    tests = unadjusted.read_tsv("metadata-tests").set_index(["axis", "column"])
    q_values = pd.Series(stats.false_discovery_control(tests["p"]), tests.index)
    header = unadjusted.read_text("<header>", "</header>")
    matches = [
        (axis, *match)
        for axis, sentence in re.findall(r"<li>(PC\d)(.*?)</li>", header)
        for match in re.findall(r"(\w+) \(R² = ([\d.]+), q = ([^)]+)\)", sentence)
    ]
    assert len(matches) >= 3
    for axis, name, r_squared, q in matches:
        column = unadjusted.metadata[name].dropna()
        ranks = unadjusted.model.scores[axis][column.index].rank()
        assert r_squared == f"{compute_r_squared(ranks, column):.2f}"
        assert q == f"{q_values[axis, name]:.2g}"
    assert "R² is of the scores' ranks" in header
    assert "adjusted" not in header


def test_ordination_points_are_projections_of_the_tables(unadjusted, page):
    points = read_marks(page, "ordination", "symbol").set_index("id")
    scores = unadjusted.model.scores.loc[points.index]
    assert len(points) == len(unadjusted.metadata)
    np.testing.assert_allclose(points[["x", "y"]], scores[["PC1", "PC2"]], CHART_TOLERANCE)
    assert points["value"].equals(unadjusted.metadata["diagnosis"][points.index])
    projected = project_samples(list(unadjusted.compute_logs().values()), scores, scores.index)
    assert projected.corrwith(scores).min() > 0.99
    assert "modelled scores" in unadjusted.read_figure("ordination")


def project_samples(tables, training_scores, sample_ids):
    """Return least-squares scores of `sample_ids`, with a free offset for each of `tables`."""
    normal_matrices = 0
    products = 0
    for logs in tables:
        coefficients = fit_table(logs.loc[training_scores.index], training_scores)[1]
        values = logs.loc[sample_ids] - coefficients.pop("intercept")
        mask = values.notna().to_numpy()[..., None]
        slopes = mask * coefficients.to_numpy()
        slopes = mask * (slopes - slopes.sum(1, keepdims=True) / mask.sum(1, keepdims=True))
        normal_matrices += slopes.transpose(0, 2, 1) @ slopes
        products += slopes.transpose(0, 2, 1) @ values.fillna(0).to_numpy()[..., None]
    solutions = np.linalg.pinv(normal_matrices) @ products
    return pd.DataFrame(solutions[..., 0], sample_ids, training_scores.columns)


def test_variance_bars(unadjusted, page, sums_of_squares):
    bars = read_marks(page, "variance", "rect").pivot(index="omic", columns="axis", values="share")
    expected = sums_of_squares.div(sums_of_squares["total"], axis=0).drop(columns="total")
    np.testing.assert_allclose(bars, expected.loc[bars.index], rtol=0.01)
    assert "modelled share of the transformed" in unadjusted.read_figure("variance")


def test_metadata_heatmap_has_the_classical_effect_sizes(unadjusted, page):
    cells = read_marks(page, "metadata-tests", "rect")
    assert len(cells) == 3 * len(COLUMNS)
    for cell in cells.itertuples():
        column = unadjusted.metadata[cell.column].dropna()
        scores = unadjusted.model.scores[cell.axis][column.index]
        if cell.column == "fecal_calprotectin":
            expected = stats.spearmanr(scores, column).statistic ** 2
        else:
            groups = [group for _, group in scores.groupby(column)]
            expected = stats.kruskal(*groups).statistic / (len(column) - 1)
        assert cell.n == len(column)
        assert cell.value == pytest.approx(expected, CHART_TOLERANCE)
    assert cells["p"][cells["p_method"] == "permutation"].min() >= 0.001
    assert set(cells["p_method"][cells["p"] < 0.001]) == {"F approximation"}
    assert not re.search("Kruskal|PERMDISP", unadjusted.read_text("<body>", "</body>"))


def test_multivariate_table(unadjusted):
    rows = unadjusted.read_tsv("permanova").set_index("column")
    assert set(rows.index) == {"diagnosis", "cohort"}
    for name, row in rows.iterrows():
        column = unadjusted.metadata[name]
        r_squared = compute_r_squared(unadjusted.model.scores.loc[column.index], column)
        freedom_ratio = (len(column) - column.nunique()) / (column.nunique() - 1)
        assert row["R²"] == pytest.approx(r_squared, 1e-5)
        assert row["pseudo-F"] == pytest.approx(r_squared / (1 - r_squared) * freedom_ratio, 1e-5)
    assert rows.at["diagnosis", "p"] < rows.at["diagnosis", "p_permutation"] == 0.001
    assert "<td>F approximation</td>" in unadjusted.read_figure("permanova")


def test_adjusted_r_squared_is_labelled(adjusted):
    metadata = adjusted.metadata
    covariates = (
        metadata.index.isin(adjusted.tables["species"].index),
        pd.get_dummies(metadata["cohort"]),
    )
    rows = adjusted.read_tsv("metadata-tests").query("column == 'diagnosis'").set_index("axis")
    for axis, scores in adjusted.model.scores.loc[metadata.index].items():
        expected = compute_r_squared(scores.rank(), metadata["diagnosis"], *covariates)
        assert rows.at[axis, "r_squared"] == pytest.approx(expected, 1e-5)
    label = "R² is adjusted for the covariates and which omics each sample has."
    assert label in adjusted.read_text("<header>", "</header>")
    assert label in adjusted.read_figure("metadata-tests")
    assert label in adjusted.read_figure("permanova")
    assert "adjusted for 'cohort'" in adjusted.read_figure("ordination")


def test_between_subject_r_squared_is_of_subject_means(longitudinal):
    subjects = longitudinal.metadata["host_subject_id"]
    means = longitudinal.model.scores.groupby(subjects).mean()
    exposures = longitudinal.metadata["exposure_type"].groupby(subjects).first()
    rows = longitudinal.read_tsv("metadata-tests").query("column == 'exposure_type'")
    expected = [compute_r_squared(means[axis].rank(), exposures) for axis in rows["axis"]]
    assert list(rows["n"]) == [len(means)] * 3
    np.testing.assert_allclose(rows["r_squared"], expected, atol=1e-5)
    assert "R² is of their means" in longitudinal.read_figure("metadata-tests")


def test_top_feature_bars_are_prevalence_weighted_slopes(unadjusted, page):
    logs = unadjusted.compute_logs()["species"]
    select_choice(page, "top-features", "PC1, species")
    bars = read_marks(page, "top-features", "rect").set_index("feature")
    loadings = unadjusted.model.loadings.loc[logs.columns, "PC1"]
    prevalence = logs.notna().mean()
    positive_count = (bars["value"] > 0).sum()
    ends = loadings.nlargest(positive_count), loadings.nsmallest(len(bars) - positive_count)
    assert set(bars.index) == set(pd.concat(ends).index)
    np.testing.assert_allclose(bars["value"], loadings[bars.index], CHART_TOLERANCE)
    np.testing.assert_allclose(bars["prevalence"], prevalence[bars.index], CHART_TOLERANCE)
    slopes = fit_table(logs, unadjusted.model.scores)[1]["PC1"]
    assert bars["value"].corr(slopes * np.sqrt(prevalence)) > 0.98
    assert "scaled down for rare features" in unadjusted.read_figure("top-features")


def test_overlap_and_omic_patterns(unadjusted, adjusted, page):
    assert set(read_marks(page, "overlap", "rect")["value"]) == {len(unadjusted.metadata)}
    has_omic = pd.DataFrame(
        {omic: adjusted.metadata.index.isin(t.index) for omic, t in adjusted.tables.items()}
    ).astype(int)
    overlap = adjusted.read_tsv("overlap").set_index("omic")
    np.testing.assert_array_equal(
        overlap, (has_omic.T @ has_omic).loc[overlap.index, list(overlap)]
    )
    counts = re.findall(r"<tr><td>(\d+)</td>", adjusted.read_figure("omics-of-samples"))
    assert list(map(int, counts)) == has_omic.value_counts().tolist()
    assert set(adjusted.read_tsv("omic-relations")["shared samples"]) == {
        has_omic.all(axis=1).sum()
    }
    assert adjusted.read_check("Overlap of omics")["Detail"].startswith("190 of 220 samples")


def test_influence_is_the_variance_outside_a_pca_of_the_other_omic(unadjusted):
    row = unadjusted.read_tsv("omic-relations").set_index("omic").loc["species"]
    scores = unadjusted.model.scores
    blocks = {}
    for name, logs in unadjusted.compute_logs().items():
        centred = logs.sub(logs.mean(axis=1), axis=0)
        centred -= centred.mean()
        centred = centred.sub(centred.mean(axis=1), axis=0).fillna(0) / np.sqrt(logs.count() + 30)
        counts = logs.count(axis=1)
        blocks[name] = centred.div(counts / counts.mean() + 0.1, axis=0).loc[scores.index]

    def compute_axes(table):
        return pd.DataFrame(np.linalg.svd(table - table.mean())[0][:, :3], scores.index)

    spanned = scores - regress(scores, compute_axes(pd.concat(blocks, axis=1)))
    expected = regress(spanned, compute_axes(blocks["metabolites"])).var() / spanned.var()
    np.testing.assert_allclose(row.filter(like="influence").astype(float), expected, atol=0.03)


def test_accuracy_is_held_out_r_squared(unadjusted):
    logs = unadjusted.compute_logs()
    scores = unadjusted.model.scores
    target = logs["species"]
    squared_errors = np.zeros(2)
    for fold in range(5):
        test_ids = scores.index[fold::5]
        training = scores.drop(test_ids)
        predicted = project_samples([logs["metabolites"]], training, test_ids)
        coefficients = fit_table(target.drop(test_ids), training)[1]
        baseline = target.loc[test_ids] - coefficients.pop("intercept")
        for index, errors in enumerate((baseline - predicted @ coefficients.T, baseline)):
            squared_errors[index] += (errors.sub(errors.mean(axis=1), axis=0) ** 2).sum().sum()
    accuracy = unadjusted.read_tsv("omic-relations").set_index("omic")["accuracy"]
    assert accuracy["species"] == pytest.approx(1 - squared_errors[0] / squared_errors[1], abs=0.04)
    assert unadjusted.read_check("Omics are related")["Detail"].endswith(f"{accuracy.min():.2g}.")


def test_agreement_points(unadjusted, page):
    by_omic = [scores.to_numpy() for scores in unadjusted.model.omic_scores().values()]
    agreements = []
    for omic_scores, other_scores in (by_omic, by_omic[::-1]):
        design = np.column_stack((np.ones(len(omic_scores)), other_scores))
        predicted = np.array(
            [
                row
                @ np.linalg.lstsq(
                    np.delete(design, i, 0), np.delete(omic_scores, i, 0), rcond=None
                )[0]
                for i, row in enumerate(design)
            ]
        )
        variance = omic_scores.var(axis=0).sum() + predicted.var(axis=0).sum()
        agreements.append(1 - ((omic_scores - predicted) ** 2).sum(axis=1) / variance)
    points = (
        read_marks(page, "agreement", "symbol").set_index("id").loc[unadjusted.model.sample_ids]
    )
    np.testing.assert_allclose(points["agreement"], np.min(agreements, axis=0), CHART_TOLERANCE)


def test_first_spectrum_point_is_the_length_along_pc1(unadjusted, page):
    scores = unadjusted.model.scores
    blocks = []
    for logs in unadjusted.compute_logs().values():
        offsets, coefficients = fit_table(logs, scores)
        centred = logs.sub(offsets, axis=0) - coefficients["intercept"]
        # The fit weights a feature by 1 / (its entry count + 30).
        blocks.append(centred.fillna(0) / np.sqrt(logs.count() + 30))
    direction = scores["PC1"] / np.linalg.norm(scores["PC1"])
    expected = np.linalg.norm(direction @ pd.concat(blocks, axis=1))
    points = read_marks(page, "spectrum", "symbol").set_index(["series", "axis"])["value"]
    # The page also caps the weight of extreme samples.
    assert points["observed", 1] == pytest.approx(expected, rel=0.04)
    assert "weighted as in the fit" in unadjusted.read_figure("spectrum")


def test_held_out_error(studies, unadjusted, tmp_path):
    metadata = studies.load_metadata("franzosa-ibd")[["train_test"]]
    tables = {"metabolites": unadjusted.tables["metabolites"]}
    split = write_report(tables, metadata, tmp_path, train_test_column="train_test")
    logs = split.compute_logs()["metabolites"]
    scores = split.model.scores
    test_ids = metadata.index[metadata["train_test"] == "test"]
    coefficients = fit_table(logs.drop(test_ids), scores)[1]
    baseline = logs.loc[test_ids] - coefficients.pop("intercept")
    residuals = baseline - scores.loc[test_ids] @ coefficients.T
    expected = [errors.std(axis=1, ddof=0).mean() for errors in (residuals, baseline)]
    final = split.read_tsv("error-by-iteration").iloc[-1]
    assert final["reconstruction_mean"] == pytest.approx(expected[0], rel=0.02)
    detail = split.read_check("Held-out error")["Detail"]
    assert f"of {len(test_ids)} held-out samples" in detail
    # The check scores a random fifth of the entries.
    np.testing.assert_allclose(list(map(float, re.findall(r"\d\.\d+", detail))), expected, 0.05)


def test_depth_points_and_correlations(unadjusted, page):
    labels = page.locator("#depth .menu option").all_text_contents()
    pattern = r"(PC\d) against (\w+) (total|features detected) \(rho = (.*)\)"
    assert len(labels) == 6
    assert "passed the filters" in unadjusted.read_figure("depth")
    for index, label in enumerate(labels):
        axis, omic, kind, rho = re.fullmatch(pattern, label).groups()
        table = unadjusted.tables[omic]
        depth = (
            table.sum(axis=1) if kind == "total" else unadjusted.compute_logs()[omic].count(axis=1)
        )
        assert rho == f"{depth.corr(unadjusted.model.scores[axis], method='spearman'):.2f}", label
        if index == 0:
            points = read_marks(page, "depth", "symbol").set_index("id")
            np.testing.assert_allclose(points["x"], depth[points.index], CHART_TOLERANCE)


def test_dropped_features(unadjusted):
    dropped = unadjusted.read_tsv("dropped")
    for omic, table in unadjusted.tables.items():
        expected = table.columns[(table > 0).mean() <= MIN_PREVALENCE]
        assert set(dropped["id"][dropped["table"] == omic]) == set(expected)


def test_carrier_check_reports_the_variance_share_of_extreme_samples(unadjusted, longitudinal):
    def compute_share(model, axis, count):
        squares = (model.scores[axis] - model.scores[axis].mean()) ** 2
        return f"{squares.nlargest(int(count)).sum() / squares.sum():.0%}"

    result, detail = longitudinal.read_check("Samples that carry an axis")
    share, axis, count = re.search(r"(\d+%) of the variance of (PC\d) is in (\d+)", detail).groups()
    assert result == "look"
    assert share == compute_share(longitudinal.model, axis, count)
    result, detail = unadjusted.read_check("Samples that carry an axis")
    share, axis = re.search(r"22 most extreme of 220 .* (\d+%) .* (PC\d)", detail).groups()
    assert result == "ok"
    assert share == compute_share(unadjusted.model, axis, 22)


def test_gradient_check_reports_why_it_did_not_run(longitudinal):
    is_present = (longitudinal.tables["16S"] > 0).astype(float)
    is_present = is_present.loc[:, is_present.sum() > 1]
    shared_fraction = (is_present @ is_present.T).mean(axis=None) / is_present.sum(axis=1).mean()
    result, detail = longitudinal.read_check("Dominant gradient")
    assert result == "not run"
    assert f"Here they share {shared_fraction:.0%}" in detail


def test_swap_table_lists_a_planted_swap_first(unadjusted, tmp_path):
    scores = unadjusted.model.scores["PC1"]
    first = scores.idxmin()
    second = scores.idxmax()
    species = unadjusted.tables["species"].rename(index={first: second, second: first})
    report.summarize(jr.fit(unadjusted.tables | {"species": species}, zeros="missing"), tmp_path)
    swaps = pd.read_csv(tmp_path / "data" / "swaps.tsv", sep="\t")
    assert set(swaps.loc[0, ["first", "second"]]) == {first, second}
    assert (swaps["likely"] == "yes").equals(swaps["evidence"] > 1)
