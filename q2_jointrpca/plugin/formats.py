"""The formats of the stored types, and those for importing and exporting tables."""

from typing import Any, ClassVar

from qiime2.plugin import Plugin, ValidationError, model

from ..communities.model import VSPModel
from ..downstream.prediction.evaluation import OutcomePrediction
from ..io.manifest import SAMPLES_AS_COLUMNS, SAMPLES_AS_ROWS
from ..ordination.cross_validation.result import JointRPCACrossValidation
from ..ordination.model import JointRPCAModel
from ..ordination.network.graph import MultiOmicNetwork
from ..ordination.results.bootstrap import JointRPCAResamples
from ..storage.directory import HEADER_FILE_NAME, Stored, read_header
from ..storage.serializers import StorageError
from ..tables.collection import MultiOmicTables
from . import types


class JointRPCAMemberFormat(model.BinaryFileFormat):
    """One file of a directory. Only the directory as a whole is validated."""

    def _validate_(self, level: str) -> None:
        pass


class _StoredFormat(model.DirectoryFormat):
    record: ClassVar[type[Stored]]  # has the name of its semantic type
    header = model.File(HEADER_FILE_NAME, format=JointRPCAMemberFormat)
    members = model.FileCollection(
        rf"(?!{HEADER_FILE_NAME}).+\.(npy|json|tsv|graphml)", format=JointRPCAMemberFormat
    )

    @members.set_path_maker
    def make_member_path(self, name: str) -> str:
        return name

    def _validate_(self, level: str) -> None:
        try:
            if level == "min":
                read_header(self.path, self.record.__name__)
            else:
                self.record.load(self.path)
        except StorageError as error:
            raise ValidationError(str(error)) from error


class MultiOmicTablesDirectoryFormat(_StoredFormat):
    record = MultiOmicTables


class JointRPCAModelDirectoryFormat(_StoredFormat):
    record = JointRPCAModel


class JointRPCACrossValidationDirectoryFormat(_StoredFormat):
    record = JointRPCACrossValidation


class JointRPCAResamplesDirectoryFormat(_StoredFormat):
    record = JointRPCAResamples


class MultiOmicNetworkDirectoryFormat(_StoredFormat):
    record = MultiOmicNetwork


class OutcomePredictionDirectoryFormat(_StoredFormat):
    record = OutcomePrediction


class VSPModelDirectoryFormat(_StoredFormat):
    record = VSPModel


class _FilesFormat(model.DirectoryFormat):
    """Has no validator: only parsing can validate these files, and the transformer does that."""

    files = model.FileCollection(r".+", format=JointRPCAMemberFormat)

    @files.set_path_maker
    def make_file_path(self, name: str) -> str:
        return name


class MultiOmicFilesDirectoryFormat(_FilesFormat):
    """A directory of tables, with an optional manifest.tsv. As an export, it holds TSV."""


class MultiOmicBIOMDirectoryFormat(_FilesFormat):
    """Like MultiOmicFilesDirectoryFormat. As an export, it holds BIOM."""


class MultiOmicFileFormat(model.BinaryFileFormat):
    """One table: BIOM, TSV, CSV or xlsx."""

    orientation: ClassVar[str | None] = None

    def _validate_(self, level: str) -> None:
        if not self.path.stat().st_size:
            raise ValidationError(f"{self.path.name}, line 1: the file is empty.")


class MultiOmicSamplesAsRowsFormat(MultiOmicFileFormat):
    orientation = SAMPLES_AS_ROWS


class MultiOmicSamplesAsColumnsFormat(MultiOmicFileFormat):
    orientation = SAMPLES_AS_COLUMNS


FILE_FORMATS = (MultiOmicFileFormat, MultiOmicSamplesAsRowsFormat, MultiOmicSamplesAsColumnsFormat)
# The values are the file formats that `write_tables` exports.
DIRECTORY_FORMATS = {MultiOmicFilesDirectoryFormat: "tsv", MultiOmicBIOMDirectoryFormat: "biom"}
STORED_FORMATS: dict[Any, str] = {
    MultiOmicTablesDirectoryFormat: "Named tables, each with its settings and annotations.",
    JointRPCAModelDirectoryFormat: "A fitted Joint-RPCA model.",
    JointRPCACrossValidationDirectoryFormat: "Held-out error by rank, fold, omic and iteration.",
    JointRPCAResamplesDirectoryFormat: "Refits of a Joint-RPCA model on resampled data.",
    MultiOmicNetworkDirectoryFormat: "Features of several omics and their weighted edges.",
    OutcomePredictionDirectoryFormat: "How well omics predict an outcome, and with which features.",
    VSPModelDirectoryFormat: "A fitted Vintage Sparse PCA, or a rotated Joint-RPCA model.",
}


def register(plugin: Plugin) -> None:
    plugin.register_formats(
        JointRPCAMemberFormat, *FILE_FORMATS, *DIRECTORY_FORMATS, *STORED_FORMATS
    )
    for stored_format, description in STORED_FORMATS.items():
        semantic_type = getattr(types, stored_format.record.__name__)
        plugin.register_semantic_types(semantic_type)
        plugin.register_artifact_class(semantic_type, stored_format, description=description)
