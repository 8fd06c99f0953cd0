"""Every action through the Python API, the Artifact API and the command line. Needs QIIME 2."""

import compileall
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd
from qiime2 import Artifact, Metadata
from qiime2.plugins.jointrpca import actions

import q2_jointrpca as jr
from evaluation import studies
from q2_jointrpca.plugin.outputs import convert_to_metadata

from .fit_speed import load_split_study
from .jobs import INPUTS, build_jobs
from .measure import time_interleaved, time_job

ROOT = Path(__file__).parents[1]
# It reads and writes a few rows, so its time is that of QIIME 2 itself.
IDLE_ACTION = "merge-cross-validation"
# Upper limits for analyze and for joint-rpca, on the two ratios of `beside_gemelli`.
TARGET_RATIOS = {
    "franzosa-ibd": (2, 1),
    "ihmp-last": (2, 1),
    "mammalian": (3, 0.5),
    "decomposer": (3, 0.5),
    "qiita-10333": (6, None),
}
# gemelli runs in a separate environment, so that QIIME 2's does not need it.
GEMELLI_PYTHON = os.environ.get("GEMELLI_PYTHON", str(ROOT / ".venv-bench/bin/python"))
GEMELLI_SCRIPT = """
import sys, warnings, gemelli.rpca
from benchmarks import fit_speed, measure, peers
warnings.simplefilter("ignore")
tables, split = fit_speed.load_split_study(sys.argv[1])
print(measure.time_job(lambda: peers.fit_gemelli(tables, split)))
"""
START_UP_SCRIPT = """
import importlib, sys, time, q2_types.plugin_setup
for module in sys.argv[1:]:
    start = time.perf_counter()
    importlib.import_module(module)
    print(time.perf_counter() - start)
"""


def _compile_package() -> None:
    """Write bytecode as pip does, or each command recompiles a checkout that cannot cache it."""
    compileall.compile_dir(Path(jr.__file__).parent, quiet=1)


def _build_cli_arguments(inputs: dict, directory: Path) -> list[str]:
    def save_input(item: Artifact | Metadata) -> str:
        if isinstance(item, Metadata):
            return item.save(str(directory / f"{id(item)}.tsv"))
        path = directory / f"{item.uuid}.qza"
        return str(path) if path.exists() else item.save(str(path))

    arguments = []
    for name, value in inputs.items():
        option = name.replace("_", "-")
        items = value if isinstance(value, list) else [value]
        if isinstance(value, Metadata):
            arguments += [f"--m-{option}-file", save_input(value)]
        elif isinstance(value, dict):
            arguments += [
                f"--i-{option}",
                *(f"{key}:{save_input(item)}" for key, item in value.items()),
            ]
        elif isinstance(items[0], Artifact):
            arguments += [f"--i-{option}", *map(save_input, items)]
        else:
            arguments += [f"--p-{option}", *map(str, items)]
    return arguments


def _run_qiime(action: str, arguments: list[str], output_directory: Path) -> None:
    command = ["qiime", "jointrpca", action, *arguments, "--output-dir", output_directory]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    shutil.rmtree(output_directory)


def every_action() -> pd.DataFrame:
    """Seconds on a small, a wide and a tall study. Only the command line unzips and zips."""
    _compile_package()
    rows = {}
    for size in INPUTS:
        with tempfile.TemporaryDirectory() as temporary_path:
            directory = Path(temporary_path)
            for action, (python_call, inputs) in build_jobs(size, directory / "report").items():
                calls = {
                    "Python": python_call,
                    "API": partial(getattr(actions, action.replace("-", "_")), **inputs),
                    "CLI": partial(
                        _run_qiime,
                        action,
                        _build_cli_arguments(inputs, directory),
                        directory / "output",
                    ),
                }
                times = {key: time_job(call, budget=0.5) for key, call in calls.items() if call}
                print(
                    size,
                    action,
                    *(f"{key} {seconds:.2f}" for key, seconds in times.items()),
                    flush=True,
                )
                rows[size, action] = times
    table = pd.DataFrame(rows).T
    return pd.concat({size: table.loc[size] for size in table.index.unique(0)}, axis=1)


def _import_tables(tables: studies.Study) -> dict[str, Artifact]:
    """Key the artifacts by Python identifiers, as the command line requires."""
    return {
        f"omic{index}": Artifact.import_data("FeatureTable[Frequency]", table)
        for index, table in enumerate(tables.values())
    }


def _build_analyze_inputs(name: str) -> dict:
    """Return the whole study `name`, with its sample metadata and any taxonomy."""
    inputs = {
        "tables": _import_tables(studies.load_tables(name)),
        "sample_metadata": convert_to_metadata(studies.load_metadata(name).rename_axis("id")),
    }
    if (studies.STUDY_DIRECTORY / name / "taxonomy.tsv").exists():
        inputs["feature_metadata"] = convert_to_metadata(
            studies.load_taxonomy(name).rename_axis("id")
        )
    return inputs


def _build_joint_rpca_inputs(name: str) -> dict:
    """Return the samples and the split of the study `name` that gemelli is timed on."""
    tables, split = load_split_study(name)
    return {
        "tables": _import_tables(tables),
        "sample_metadata": Metadata(split.rename_axis("id")),
        "train_test_column": "split",
    }


def _time_gemelli(name: str) -> float:
    """Return the seconds of gemelli's fit to the study `name`, from tables in memory."""
    output = subprocess.check_output([GEMELLI_PYTHON, "-c", GEMELLI_SCRIPT, name], cwd=ROOT)
    return float(output.split()[-1])


def beside_gemelli() -> pd.DataFrame:
    """Time ratios: analyze / the idle action, and (joint-rpca - idle) / gemelli's fit."""
    _compile_package()
    cross_validation = jr.joint_rpca(studies.load_tables("biocrust")).cross_validation
    idle_inputs = {"folds": [Artifact.import_data("JointRPCACrossValidation", cross_validation)]}
    rows = {}
    for name, (analyze_target, joint_rpca_target) in TARGET_RATIOS.items():
        inputs = {IDLE_ACTION: idle_inputs, "analyze": _build_analyze_inputs(name)}
        if joint_rpca_target is not None:
            inputs["joint-rpca"] = _build_joint_rpca_inputs(name)
        with tempfile.TemporaryDirectory() as temporary_path:
            directory = Path(temporary_path)
            commands: dict[str, Callable[[], object]] = {
                action: partial(
                    _run_qiime,
                    action,
                    _build_cli_arguments(values, directory),
                    directory / "output",
                )
                for action, values in inputs.items()
            }
            times = time_interleaved(commands)
        idle_seconds = times[IDLE_ACTION]
        rows[name] = {
            "idle s": idle_seconds,
            "analyze s": times["analyze"],
            "analyze / idle": times["analyze"] / idle_seconds,
            "analyze target": analyze_target,
        }
        if joint_rpca_target is not None:
            gemelli_seconds = _time_gemelli(name)
            rows[name] |= {
                "joint-rpca s": times["joint-rpca"],
                "gemelli s": gemelli_seconds,
                "(joint-rpca - idle) / gemelli": (times["joint-rpca"] - idle_seconds)
                / gemelli_seconds,
                "joint-rpca target": joint_rpca_target,
            }
        print(name, *(f"{key} {value:.2f};" for key, value in rows[name].items()), flush=True)
    return pd.DataFrame(rows).T


def start_up() -> pd.DataFrame:
    """Seconds that loading our plugin adds to every qiime command."""
    _compile_package()
    modules = ["networkx", "q2_jointrpca.plugin_setup"]
    command = [sys.executable, "-c", START_UP_SCRIPT, *modules]
    runs = [map(float, subprocess.check_output(command).split()) for _ in range(7)]
    times = pd.DataFrame(runs, columns=["networkx, for the Graph view", "the rest"])
    return times.assign(all=times.sum(axis=1)).min().to_frame("s")


BENCHMARKS = [every_action, start_up, beside_gemelli]
