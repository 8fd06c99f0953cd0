"""``python -m benchmarks [NAME ...]``: run benchmarks, and write their tables to results/."""

import sys
import time
import warnings
from importlib import import_module
from pathlib import Path

from evaluation import studies

MODULES = (
    "fit_speed",
    "other_speed",
    "scaling",
    "vsp_speed",
    "communities",
    "held_out",
    "paper",
    "zeros",
    "calibration",
    "networks",
    "cohorts",
    "features",
    "courses",
    "outcomes",
)


def main(names: list[str]) -> None:
    if not studies.STUDY_DIRECTORY.is_dir():
        sys.exit("The real studies are absent: set JOINTRPCA_STUDIES to their directory.")
    # The benchmarks in `interfaces` need QIIME 2; the others need the compared tools.
    needs_qiime2 = {"interfaces", "every_action", "start_up", "beside_gemelli"} & {*names}
    available = {
        function.__name__: (module, function)
        for module in (["interfaces"] if needs_qiime2 else MODULES)
        for function in import_module(f"benchmarks.{module}").BENCHMARKS
    }
    selected = [
        function
        for name, (module, function) in available.items()
        if not names or {name, module} & {*names}
    ]
    if not selected:
        sys.exit(f"Choose from: {', '.join((*MODULES, 'interfaces', *available))}")
    output_directory = Path(__file__).parent / "results"
    output_directory.mkdir(exist_ok=True)
    warnings.simplefilter("ignore")
    for benchmark in selected:
        start = time.perf_counter()
        table = benchmark()
        table.to_csv(output_directory / f"{benchmark.__name__}.tsv", sep="\t")
        formatted_table = table.to_string(float_format="{:.4g}".format)
        print(f"\n## {benchmark.__name__}: {benchmark.__doc__}\n{formatted_table}")
        print(f"({time.perf_counter() - start:.0f} s)", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
