"""Calling conventions of the Python API: argument types, warnings, imports and threads."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from altair.utils import schemapi
from threadpoolctl import threadpool_info, threadpool_limits

import q2_jointrpca as jr
from q2_jointrpca import report
from q2_jointrpca._utils.parallel import create_thread_pool
from q2_jointrpca.report.common.charts import without_schema_checks

from .support import create_sample_metadata, simulate_small_tables

TABLES = simulate_small_tables()
TABLE = TABLES["microbes"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jr.fit(TABLES, whiten="False"), "whiten must be True or False, not 'False'"),
        (lambda: jr.fit(TABLES, use_presence="no"), "use_presence must be True or False"),
        (lambda: jr.vsp(TABLE, 2, center="False"), "center must be True or False"),
        (lambda: jr.fit(TABLES).rotate(kaiser_normalize_u="no"), "_u must be True or False"),
        (lambda: jr.fit(TABLES).denoise(remove_covariates="no"), "must be True or False"),
        (lambda: jr.fit(TABLES, min_sample_count="500"), "min_sample_count must be a number"),
        (lambda: jr.fit(TABLES, threads="2"), "threads must be a whole number"),
        (lambda: jr.prepare_tables(TABLE, weight="2"), "weight of table 'table1' must be a number"),
    ],
)
def test_strings_are_rejected_as_booleans_and_numbers(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_numpy_booleans_and_one_are_accepted_as_true():
    for value in (np.True_, 1):
        assert np.linalg.norm(jr.fit(TABLES, whiten=value).scores["PC1"]) == pytest.approx(1)


@pytest.mark.parametrize(
    ("function", "keyword"),
    [
        (jr.select_rank, "n_components"),
        (jr.select_rank, "tolerance"),
        (jr.select_rank, "whiten"),
        (jr.fit, "n_component"),
        (jr.vsp, "centre"),
    ],
)
def test_unexpected_keyword_error_names_the_function(function, keyword):
    with pytest.raises(TypeError, match=rf"^{function.__name__}\(\) got an .*'{keyword}'"):
        function(TABLE, **{keyword: 1})


def test_string_is_accepted_as_a_list_of_one_name():
    assert list(jr.fit(TABLES).denoise("microbes")) == ["microbes"]


def test_missing_sample_metadata_error_names_the_parameter(tmp_path):
    metadata = create_sample_metadata(TABLE, site=["a", "b"] * 20)
    model = jr.fit(TABLE[:30], sample_metadata=metadata, covariates="site")
    assert len(model.transform(TABLE[:5])) == 5
    with pytest.raises(
        ValueError, match=r"uses 'site'.*10 new samples: 's31'.*Give sample_metadata"
    ):
        model.transform(TABLE)
    with pytest.raises(ValueError, match="give sample_metadata too"):
        report.summarize(model, tmp_path, subject_column="subject")


@pytest.mark.parametrize(
    "call",
    [
        lambda: jr.fit(TABLES, max_iterations=1),
        lambda: jr.rpca(TABLE, max_iterations=1),
        lambda: jr.fit({**TABLES, "microbes": TABLE[5:]}).denoise(),
        lambda: jr.fit(TABLE).transform(TABLE.mul(TABLE.index != "s01", axis=0)),
        lambda: jr.vsp(TABLE.mul(TABLE.index != "s01", axis=0), 2),
    ],
)
def test_a_warning_points_at_the_callers_line(call):
    with pytest.warns(jr.JointRPCAWarning) as caught:
        call()
    assert (caught[0].filename, caught[0].lineno) == (__file__, call.__code__.co_firstlineno)


def test_no_function_shadows_a_module():
    code = (
        "import pkgutil, q2_jointrpca as jr\n"
        "for module in pkgutil.walk_packages(jr.__path__, 'q2_jointrpca.'):\n"
        "    if 'plugin' not in module.name:\n"
        "        exec(f'import {module.name} as imported')\n"
        "        assert imported.__name__ == module.name\n"
        "print(jr.vsp.__qualname__)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "vsp"


def get_blas_thread_counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture
def two_blas_threads():
    """Override the single thread that the Makefile sets through the environment."""
    limiter = threadpool_limits(2)
    # From threadpoolctl 3.8, no other thread can change a limit until a `with` block has ended.
    with threadpool_limits():
        pass
    yield
    limiter.restore_original_limits()
    with threadpool_limits():
        pass


@pytest.mark.usefixtures("two_blas_threads")
@pytest.mark.parametrize(
    ("create_context", "get_setting", "expected"),
    [
        (lambda: create_thread_pool(1, 0), get_blas_thread_counts, {1}),
        (lambda: without_schema_checks, lambda: schemapi.DEBUG_MODE, False),
    ],
    ids=["BLAS", "Altair"],
)
def test_overlapping_contexts_restore_the_global_setting(create_context, get_setting, expected):
    entered = threading.Event()
    exit_allowed = threading.Event()

    def run_second_context():
        with create_context():
            entered.set()
            exit_allowed.wait(10)
            return get_setting()

    original = get_setting()
    assert original != expected
    with ThreadPoolExecutor(1) as pool:
        with create_context():
            future = pool.submit(run_second_context)
            entered.wait(10)
        exit_allowed.set()
        assert future.result() == expected
        assert get_setting() == original
