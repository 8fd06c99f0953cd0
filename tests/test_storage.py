import json
from dataclasses import dataclass, fields, is_dataclass

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import q2_jointrpca as jr
from q2_jointrpca.storage.schema import VERSION
from q2_jointrpca.storage.serializers import StorageError

from .records import KINDS, build_records
from .support import simulate_small_tables


def assert_equal(actual, expected):
    if is_dataclass(expected):
        for field in fields(expected):
            assert_equal(getattr(actual, field.name), getattr(expected, field.name))
    elif isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_equal(*pair)
    elif isinstance(expected, dict):
        assert actual == expected
    elif isinstance(expected, pd.DataFrame):
        assert actual.to_csv() == expected.to_csv()
        assert [dtype.kind for dtype in actual.dtypes] == [dtype.kind for dtype in expected.dtypes]
    elif sparse.issparse(expected):
        np.testing.assert_array_equal(actual.toarray(), expected.toarray())
    else:
        np.testing.assert_array_equal(actual, expected)


@pytest.fixture(params=KINDS)
def saved_record(request, tmp_path):
    record = build_records()[request.param]
    record.save(tmp_path)
    return record, tmp_path


def test_record_round_trips(saved_record):
    record, directory = saved_record
    assert_equal(type(record).load(directory), record)
    with pytest.raises(FileExistsError):
        record.save(directory)


def test_optspace_model_round_trips(tmp_path):
    model = jr.joint_rpca(simulate_small_tables(), solver="optspace")
    model.save(tmp_path)
    assert_equal(jr.JointRPCAModel.load(tmp_path), model)


def test_truncated_or_missing_file_is_rejected(saved_record):
    record, directory = saved_record
    for file in list(directory.iterdir()):
        content = file.read_bytes()
        file.write_bytes(content[:-1])
        with pytest.raises(StorageError):
            type(record).load(directory)
        file.unlink()
        with pytest.raises(StorageError):
            type(record).load(directory)
        file.write_bytes(content)


def test_checksum_detects_same_size_corruption(saved_record):
    record, directory = saved_record
    for file in set(directory.iterdir()) - {directory / "header.json"}:
        content = file.read_bytes()
        file.write_bytes(content[:-3] + bytes([content[-3] ^ 1]) + content[-2:])
        with pytest.raises(StorageError, match=f"{file.name} is damaged"):
            type(record).load(directory)
        file.write_bytes(content)
    edit_header(directory, lambda header: header["record"].update(changed=1))
    with pytest.raises(StorageError, match=r"header\.json is damaged"):
        type(record).load(directory)


def edit_header(directory, modify):
    header = json.loads((directory / "header.json").read_text())
    modify(header)
    (directory / "header.json").write_text(json.dumps(header))


def test_inconsistent_fields_are_rejected(saved_record):
    record, directory = saved_record
    file_name = {
        "MultiOmicTables": "tables.0.sample_ids.json",
        "JointRPCAModel": "omic_fits.1.loadings.npy",
        "JointRPCACrossValidation": "errors.tsv",
        "JointRPCAResamples": "loadings.npy",
        "MultiOmicNetwork": "nodes.tsv",
        "OutcomePrediction": "predictions.tsv",
        "VSPModel": "factors.y.npy",
    }[type(record).__name__]
    file = directory / file_name
    if file.suffix == ".npy":
        np.save(file, np.load(file)[1:])
    elif file.suffix == ".json":
        file.write_text(json.dumps(json.loads(file.read_text())[1:]))
    else:
        lines = file.read_bytes().splitlines(keepends=True)
        file.write_bytes(b"".join([*lines[:-1], lines[1]]))
    edit_header(directory, lambda header: header["files"].update({file_name: file.stat().st_size}))
    edit_header(directory, lambda header: header.pop("checksums"))  # as in version 1
    with pytest.raises(StorageError):
        type(record).load(directory)


def test_later_version_error_suggests_an_upgrade(saved_record):
    record, directory = saved_record
    edit_header(directory, lambda header: header.update(version=VERSION + 1))
    with pytest.raises(StorageError, match=f"version {VERSION + 1}.*Upgrade"):
        type(record).load(directory)


@given(
    st.lists(
        st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), min_size=1),
        min_size=2,
        max_size=4,
        unique=True,
    )
)
def test_arbitrary_text_round_trips(tmp_path_factory, ids):
    ids = list(dict.fromkeys([*ids, "007", "NA", "=A1"]))
    frame = pd.DataFrame(np.arange(len(ids) ** 2).reshape(len(ids), -1), ids, ids)
    annotations = pd.DataFrame({ids[0]: ids}, ids)
    tables = jr.prepare_tables(frame, f"a{ids[1]}", feature_metadata=annotations)
    directory = tmp_path_factory.mktemp("tables")
    tables.save(directory)
    assert_equal(jr.MultiOmicTables.load(directory), tables)


def test_field_missing_from_schema_raises_on_save(tmp_path):
    @dataclass(frozen=True, eq=False, kw_only=True)
    class Annotated(jr.JointRPCACrossValidation):
        remark: str

    errors = build_records()["JointRPCACrossValidation"].errors
    with pytest.raises(TypeError, match=r"schema lacks the fields .*remark"):
        Annotated(errors=errors, remark="new").save(tmp_path)
