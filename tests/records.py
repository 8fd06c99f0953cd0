"""One small record of each stored kind.

``python -m tests.records DIRECTORY`` writes them as artifacts.
"""

import json
import sys
from functools import cache
from pathlib import Path
from zipfile import ZipFile

import q2_jointrpca as jr
from q2_jointrpca import example_data
from q2_jointrpca.ordination.results.bootstrap import JointRPCAResamples, fit_resamples

CLASSES = {
    "MultiOmicTables": jr.MultiOmicTables,
    "JointRPCAModel": jr.JointRPCAModel,
    "JointRPCACrossValidation": jr.JointRPCACrossValidation,
    "JointRPCAResamples": JointRPCAResamples,
    "MultiOmicNetwork": jr.MultiOmicNetwork,
    "OutcomePrediction": jr.OutcomePrediction,
    "VSPModel": jr.VSPModel,
}
KINDS = list(CLASSES)


@cache
def build_records():
    cohort = example_data.cohort(n_subjects=6)
    frames = {name: table.iloc[:, :25] for name, table in cohort.tables.items()}
    frames["microbes"] = frames["microbes"] // 40
    tables = jr.prepare_tables(
        frames, "microbes", min_feature_count=1, feature_metadata=cohort.taxonomy
    )
    model = jr.joint_rpca(
        tables, 2, sample_metadata=cohort.metadata, covariates=["site"], use_presence=True
    )
    model = model.bootstrap(tables, 10)
    results = [
        tables,
        model,
        jr.select_rank(tables, 2, n_folds=2),
        fit_resamples(model, tables, 2),
        model.feature_network(threshold=0.3),
        jr.predict_outcome(frames["metabolites"], cohort.metadata, "diagnosis", n_folds=2),
        jr.vsp(tables["microbes"], 2, recenter=True, diagnose=True),
    ]
    return dict(zip(KINDS, results, strict=True))


def export_artifacts(artifact_directory, output_directory):
    """Extract each artifact in `artifact_directory`, and return its data directory by name."""
    directories = {}
    for path in artifact_directory.glob("*.qza"):
        with ZipFile(path) as archive:
            archive.extractall(output_directory / path.stem)
        (directories[path.stem],) = (output_directory / path.stem).glob("*/data")
    return directories


def load_record(directory):
    return CLASSES[json.loads((directory / "header.json").read_text())["kind"]].load(directory)


if __name__ == "__main__":
    from qiime2 import Artifact

    censored = jr.joint_rpca(build_records()["MultiOmicTables"], 2, zeros="censored")
    for name, record in (build_records() | {"model-censored": censored}).items():
        Artifact.import_data(type(record).__name__, record).save(str(Path(sys.argv[1]) / name))
