"""The report's contents, without a browser."""

import html.parser
import json
import linecache

import pytest
from support import load

from fencepost.compiler.report.diff import changes
from fencepost.compiler.report.listing import Line

HOSTILE = """
    SECRET = "hunter2"

    @fp.kernel
    def scale(x):  # </script><script>window.hacked = 1</script> <!-- {{title}} &amp;
        x[0] = x[1] * np.float64(2)
        print("</script><img src=x onerror='window.hacked = 2'>")
"""


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], {}
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.tags:
            self.texts.setdefault(self.tags[-1][1].get("id"), data)


@pytest.fixture
def compiled(tmp_path):
    return load(tmp_path, HOSTILE)["scale"].compile(signature="float32[::1]", target="sm_90")


def test_the_page_is_whole_and_holds_source_only_as_data(compiled, tmp_path):
    report = compiled.report(tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text("utf-8") == report.html
    page = Page(report.html)
    assert [tag for tag, _ in page.tags].count("script") == 2
    assert not [tag for tag, attributes in page.tags if {"src", "href"} & attributes.keys()]
    data = json.loads(page.texts["data"])
    assert [row["text"] for row in data["source"][1:]] == [
        line[4:] for line in HOSTILE.splitlines()[3:]
    ]
    assert "hunter2" not in report.html
    assert [stage["name"] for stage in data["stages"]] == [stage.name for stage in compiled.stages]
    assert [row["line"] for row in data["source"][1:] if "R0101" in str(row["remarks"])] == [9]


def test_the_source_is_that_which_was_compiled(compiled, tmp_path):
    next(tmp_path.glob("*.py")).write_text("# gone\n")
    linecache.clearcache()
    assert "x[0] = x[1]" in compiled.report().html


def test_a_notebook_shows_it_inline(compiled):
    formatters = pytest.importorskip("IPython.core.formatters", reason="IPython is not installed")
    for shown in (compiled, compiled.report()):
        ((tag, attributes),) = Page(
            formatters.DisplayFormatter().format(shown)[0]["text/html"]
        ).tags
        assert (tag, attributes["srcdoc"]) == ("iframe", compiled.report().html)


def marks(before, after):
    found = changes(*([Line(text) for text in lines] for lines in (before, after)))
    assert sum(change.mark != "+" for change in found) == len(before)
    assert [after[c.line] for c in found if c.mark != "-"] == after
    return "".join(change.mark for change in found)


def test_a_diff_sees_through_renumbering_but_not_past_a_changed_operand():
    before = ["%0 = a.one", "%1 = a.two", "a.use %0, %1", "a.last %1"]
    after = ["%0 = a.new", "%1 = a.one", "%2 = a.two", "a.use %1, %2", "a.last %1"]
    assert marks(before, after) == "+   -+"


def test_a_diff_of_long_repetitive_ir_stays_small():
    before = [f"a.op{i % 7}" for i in range(50_000)]
    after = [line for i, line in enumerate(before) if i % 1000 != 500]
    assert len(marks(before, after).replace(" ", "")) < 1000
