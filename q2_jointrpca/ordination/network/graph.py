"""Store a network of features, and export it to networkx and GraphML."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from xml.sax.saxutils import escape

import numpy as np
import pandas as pd

from ..._utils.atomic_write import stage_file
from ..._utils.tsv import format_floats
from ...design.summary import DesignSummary
from ...storage.directory import Stored
from ...storage.serializers import validate_stored

if TYPE_CHECKING:
    import networkx


_INVALID_XML_CHARACTERS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_NEEDS_ESCAPE = re.compile(r'[\x00-\x1f&<>"]')
_ENTITIES = {'"': "&quot;", "\n": "&#10;", "\r": "&#13;", "\t": "&#9;"}


@dataclass(frozen=True, eq=False, kw_only=True)
class MultiOmicNetwork(Stored):
    """Features of any omic, and the weighted edges between them.

    Attributes
    ----------
    nodes : DataFrame
        By label: omic, feature, annotation, module, degree and prevalence.
    edges : DataFrame
        source, target, weight and their omics. If they were tested against the tables, also
        observed, n_samples, q and through_axes; if not, support after a bootstrap.
    measure : str
        What a weight is: 'correlation', 'covariance' or 'cosine'.
    threshold : float
        The minimum absolute weight of an edge.
    omics : list of str or None
        The model's omics, including those without an edge. None in a network of release 0.1.0.
    allowed_for : list of str or None
        The metadata columns that the tests adjusted for; None if edges were not tested.
    design : DesignSummary or None
        The samples, subjects and columns that were used. None in a result of release 0.2.0.
    """

    STORAGE_KIND = "MultiOmicNetwork"

    nodes: pd.DataFrame
    edges: pd.DataFrame
    measure: str
    threshold: float
    omics: list[str] | None = None
    allowed_for: list[str] | None = None
    design: DesignSummary | None = None

    def validate_consistency(self) -> None:
        validate_stored(self.nodes.index.is_unique, "nodes has a duplicate ID.")
        validate_stored(
            {"omic", "feature", "module"} <= set(self.nodes), "nodes lacks omic, feature or module."
        )
        for end in ("source", "target"):
            validate_stored(
                self.edges[end].isin(self.nodes.index).all(), f"A {end} is not in nodes."
            )
        validate_stored(np.isfinite(self.edges["weight"]).all(), "A weight in edges is not finite.")

    def _write_exports(self, directory: Path) -> None:
        self.write_graphml(directory / "network.graphml")

    def to_networkx(self) -> "networkx.Graph":
        """Convert the network to a networkx graph.

        Returns
        -------
        networkx.Graph
            Its nodes and edges have every column as an attribute.
        """
        import networkx  # slow to import, and only networks need it

        graph = networkx.from_pandas_edgelist(self.edges, edge_attr=True)
        networkx.set_node_attributes(graph, self.nodes.fillna("").to_dict("index"))
        return graph

    def write_graphml(self, path: str | Path) -> None:
        """Write the network as GraphML, which Cytoscape opens.

        Parameters
        ----------
        path : str or Path
            The file to write.
        """
        # 200,000 edges take 0.7 s and 70 MB here, but 15 s and 780 MB in networkx.write_graphml.
        nodes = self.nodes.fillna({"annotation": ""})
        edges = self.edges.select_dtypes("number")  # the nodes have an edge's omics
        ids = np.array(_format_column(nodes.index.to_series()), dtype=object)
        sources = ids[nodes.index.get_indexer(self.edges["source"])].tolist()
        targets = ids[nodes.index.get_indexer(self.edges["target"])].tolist()
        with (
            stage_file(Path(path)) as staged_path,
            staged_path.open("w", encoding="utf-8") as file,
        ):
            file.write('<?xml version="1.0" encoding="UTF-8"?>\n')
            file.write('<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n')
            file.writelines(_format_keys("node", nodes))
            file.writelines(_format_keys("edge", edges))
            file.write('<graph edgedefault="undirected">\n')
            file.writelines(_format_elements("node", nodes, id=ids.tolist()))
            file.writelines(_format_elements("edge", edges, source=sources, target=targets))
            file.write("</graph>\n</graphml>\n")


def compute_edge_ranks(endpoints: np.ndarray) -> np.ndarray:
    """Return, for `endpoints` (edges x 2), the smaller count of preceding edges at either node."""
    preceding_counts = pd.Series(endpoints.ravel()).groupby(endpoints.ravel()).cumcount()
    return preceding_counts.to_numpy().reshape(-1, 2).min(axis=1)


def _format_keys(element: str, frame: pd.DataFrame) -> Iterator[str]:
    for name, dtype in frame.dtypes.items():
        xml_type = {"f": "double", "i": "int"}.get(dtype.kind, "string")
        yield f'<key id="{name}" for="{element}" attr.name="{name}" attr.type="{xml_type}"/>\n'


def _format_elements(element: str, frame: pd.DataFrame, **attributes: list[str]) -> Iterator[str]:
    """Yield an XML `element` per row of `frame`. The values of `attributes` must be escaped."""
    header = "".join(f' {name}="%s"' for name in attributes)
    data = "".join(f'<data key="{name}">%s</data>' for name in frame)
    template = f"<{element}{header}>{data}</{element}>\n"
    columns = [*attributes.values(), *(_format_column(frame[name]) for name in frame)]
    return (template % row for row in zip(*columns, strict=True))


def _format_column(column: pd.Series) -> list[str]:
    """Return the values of `column` as text that is valid in an XML attribute or element."""
    if column.dtype.kind in "if":
        return format_floats(column.to_numpy())
    cells = list(map(str, column.tolist()))
    if not _NEEDS_ESCAPE.search("".join(cells)):
        return cells
    return [escape(_INVALID_XML_CHARACTERS.sub("\ufffd", cell), _ENTITIES) for cell in cells]
