"""The page that shows a compilation, as users get it. `compiler/report/` renders it."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from ..forking import lazy_import


@dataclass(frozen=True)
class Report:
    """The page that `c.report` made, and the file that it was written to, if any."""

    html: str = field(repr=False)
    path: Path | None

    def _repr_html_(self) -> str:
        """Wraps the page so that its style and script stay apart from a notebook's."""
        style = "width: 100%; height: 640px; border: 0"
        page = lazy_import("html").escape(self.html)  # few programs need it
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'


def saved_report(html: str, path: str | os.PathLike[str] | None) -> Report:
    report = Report(html, None if path is None else Path(path))
    if report.path:
        report.path.write_text(html, encoding="utf-8")
    return report
