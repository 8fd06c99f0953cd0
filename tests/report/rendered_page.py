"""Read and operate a page's charts in the browser."""

import re


def get_marks(page, figure, kind):
    """Return the datum, pixel position and colour of each mark of type `kind` in `figure`."""
    return page.eval_on_selector_all(
        f"#{figure} .role-mark.mark-{kind} > *",
        """nodes => nodes.map(({__data__: item}) => ({...item.datum, at_x: item.x, at_y: item.y,
            to_x: item.x2, to_y: item.y2, fill: item.fill, stroke: item.stroke, text: item.text,
            dash: item.strokeDash}))""",
    )


def select_choice(page, figure, label):
    chart = page.locator(f"#{figure} .chart")
    before = chart.inner_html()
    page.select_option(f"#{figure} .menu", label=label)
    page.wait_for_function(
        "([chart, before]) => chart.querySelector('.role-mark') && chart.innerHTML !== before",
        arg=[chart.element_handle(), before],
    )


def export_svg(page, figure):
    """Download `figure` as SVG, and return the file name and its lines of text."""
    with page.expect_download() as download:
        page.click(f"#{figure} button[data-format=svg]")
    content = download.value.path().read_text(encoding="utf-8")
    return download.value.suggested_filename, re.findall(r">([^<>]+)</t(?:ext|span)>", content)
