"""Read a written page's text, tables and chart data, without a browser."""

import json
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from bs4 import BeautifulSoup


@dataclass(frozen=True, kw_only=True)
class WrittenPage:
    directory: Path
    document: BeautifulSoup
    report: dict

    def get_texts(self, selector):
        return [" ".join(node.text.split()) for node in self.document.select(selector)]

    def get_headline(self):
        return " ".join(self.get_texts("h1, .findings li"))

    def get_caption(self, figure):
        (caption,) = self.get_texts(f"#{figure} figcaption")
        return caption

    def get_chart_data(self, dataset):
        return pd.DataFrame(self.report["datasets"][dataset])

    def read_tsv(self, name):
        return pd.read_table(self.directory / "data" / f"{name}.tsv")


def read_page(directory):
    script = (directory / "figures.js").read_text(encoding="utf-8")
    return WrittenPage(
        directory=directory,
        document=BeautifulSoup((directory / "index.html").read_text("utf-8"), "html.parser"),
        report=json.loads(script.removeprefix("window.REPORT = ").removesuffix(";\n")),
    )
