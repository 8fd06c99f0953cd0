"""pyproject.toml describes the package. This adds the chart library of the reports to it."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

BUNDLE = Path(__file__).parent / "q2_jointrpca/report/common/assets/vega.js"


class BuildWithCharts(build_py):
    """Bundling needs a JavaScript engine, which a cluster node's memory limit would kill."""

    def run(self) -> None:
        import vl_convert

        # Into the checkout, so that an editable installation has it too.
        BUNDLE.write_text(vl_convert.javascript_bundle(), encoding="utf-8")
        super().run()


setup(cmdclass={"build_py": BuildWithCharts})
