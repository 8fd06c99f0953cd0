"""Small files that would take gigabytes to read."""

import gzip
import tracemalloc

import h5py
import pytest
from openpyxl.styles import Font

import q2_jointrpca as jr
from q2_jointrpca._utils.limits import Limit
from q2_jointrpca.io import delimited

from .files import make_workbook, read_content

MAX_PEAK_BYTES = 50_000_000


@pytest.fixture(autouse=True)
def check_peak_memory():
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < MAX_PEAK_BYTES


@pytest.mark.parametrize(
    ("entry_count", "message"), [(600_000_000, "the limit is"), (400_000_000, "the file lacks")]
)
def test_biom_declaring_too_many_entries_is_rejected(tmp_path, entry_count, message):
    with h5py.File(tmp_path / "t.biom", "w") as file:
        for key in ("data", "indices", "indptr"):
            file.create_dataset(f"observation/matrix/{key}", (entry_count,), "f8", chunks=True)
    with pytest.raises(ValueError, match=message):
        jr.read_tables(tmp_path / "t.biom")


def test_oversized_gzip_is_rejected_without_loading_it(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_UNCHECKED_BYTES", 1000)
    monkeypatch.setattr(
        delimited, "UNZIPPED_BYTES", Limit(maximum=2 * MAX_PEAK_BYTES, unit="bytes")
    )
    with pytest.raises(ValueError, match=r"t\.gz, unzipped.*Unzip it first"):
        read_content(tmp_path, gzip.compress(b"x,1\n" * 250_000) * 300, "t.gz")


def test_distant_empty_styled_cell_is_ignored(tmp_path):
    def set_bold_font(sheet):
        sheet["XFD20000"].font = Font(bold=True)

    book = make_workbook(
        {"data": [["feature-id", "a", "b"], ["x", 1, 2], ["y", 3, 4]]}, set_bold_font
    )
    assert read_content(tmp_path, book, "t.xlsx").to_frame().to_dict("list") == {
        "x": [1, 2],
        "y": [3, 4],
    }
