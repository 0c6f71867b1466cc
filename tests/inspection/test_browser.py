"""The report in headless Chromium. `make test-browser` runs these."""

import importlib.util
import os
import shutil

import pytest
from support import example, load
from test_report import HOSTILE

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")


@pytest.fixture(scope="module")
def browser():
    if not (CHROMIUM and importlib.util.find_spec("playwright")):
        stop = pytest.fail if os.environ.get("FENCEPOST_NEEDS_BROWSER") else pytest.skip
        stop("this needs Chromium, and playwright, which `make test-browser` installs")
    with importlib.import_module("playwright.sync_api").sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page. It may fetch nothing, and raise nothing."""
    page, problems = browser.new_page(viewport={"width": 1440, "height": 760}), []
    page.on("pageerror", problems.append)
    page.on("console", problems.append)
    page.on("request", lambda request: request.url.endswith(".html") or problems.append(request))

    def show(text):
        (tmp_path / "page.html").write_text(text, "utf-8")
        page.goto((tmp_path / "page.html").as_uri())
        return page

    yield show
    page.close()
    assert problems == []


@pytest.fixture(scope="module")
def histogram():
    return example("histogram")["histogram"].compile(
        signature="uint8[::1], int32[::1]", target="sm_90"
    )


def point_at(page, pane, text, click=False):
    row = page.locator(f"#{pane} .row", has_text=text).first
    (row.click if click else row.hover)(position={"x": 30, "y": 8})


def lit(page, pane):
    return "\n".join(page.locator(f"#{pane} .lit").all_text_contents())


def test_pointing_at_a_line_lights_up_what_it_became(show, histogram):
    page = show(histogram.report().html)
    point_at(page, "source", "data[i]")
    assert "kernel.atomic.rmw add %local" in lit(page, "ir")
    for pane in ("llvm", "assembly"):
        assert "atom.relaxed.cta.shared.add" in lit(page, pane)
        assert "barrier" not in lit(page, pane)
        box, row = (
            page.locator(f"#{pane} {part}").first.bounding_box() for part in (".code", ".lit")
        )
        assert box["y"] <= row["y"] < box["y"] + box["height"]  # it has been scrolled into view

    point_at(page, "assembly", "barrier.sync")
    assert lit(page, "source").strip() == "fp.block.sync()"
    assert lit(page, "ir").strip() == "kernel.barrier"
    page.hover("h1")
    assert page.locator(".lit").count() == 0


def test_a_click_holds_a_line_across_passes(show, histogram):
    page = show(histogram.report().html)
    point_at(page, "source", "fp.block.sync()", click=True)
    page.click(".stage:has-text('lower-to-llvm')")
    assert "llvm.nvvm.barrier" in lit(page, "ir")
    point_at(page, "source", "fp.block.sync()", click=True)
    page.hover("h1")
    assert page.locator(".lit").count() == 0


def test_each_pass_has_its_time_its_ops_and_its_diff(show, histogram):
    page = show(histogram.report().html)
    assert page.locator(".stage .name").all_text_contents() == [s.name for s in histogram.stages]
    assert page.locator(".stage .time").first.text_content().endswith(" ms")
    assert f"{histogram.resources.registers} registers" in page.text_content("#facts")
    page.click(".stage:has-text('remove-checks')")
    assert "axis 0 of `data`" in "".join(page.locator("#ir .removed").all_text_contents())
    assert "kernel.index−2" in page.text_content("#growth")  # noqa: RUF001
    page.uncheck("#diff")
    assert page.locator("#ir .row").count() == len(histogram.stage("remove-checks").ir.splitlines())
    page.locator(".stage:has-text('remove-checks')").press("ArrowDown")
    assert page.text_content("#ir h2 span") == "IR after legalize-atomics (no change)"
    page.uncheck("#show-llvm")
    assert page.locator("#llvm").is_hidden()


@pytest.mark.parametrize("target", ["sm_90", "cpu"])
@pytest.mark.parametrize("inline", [False, True])
def test_source_stays_text(show, tmp_path, inline, target):
    c = load(tmp_path, HOSTILE)["scale"].compile(signature="float32[::1]", target=target)
    page = show(f"<!doctype html>{c._repr_html_()}" if inline else c.report().html)
    frame = page.frames[-1]
    assert frame.locator("#source .row").all_text_contents() == [
        line[4:] for line in HOSTILE.splitlines()[3:]
    ]
    assert "onerror" in frame.text_content("#ir .code")
    assert "float64" in frame.text_content(".remark")
    assert (frame.evaluate("window.hacked"), frame.locator("img").count()) == (None, 0)
    point_at(frame, "source", "x[1]")
    assert "mul" in lit(frame, "ir")
    assert lit(frame, "assembly")


def test_the_picture(show, histogram, tmp_path):
    page = show(histogram.report().html)
    page.click(".stage:has-text('remove-checks')")
    point_at(page, "source", "data[i]")
    picture = page.screenshot(path=os.environ.get("SCREENSHOT") or tmp_path / "report.png")
    assert len(picture) > 50_000
    assert page.evaluate("document.documentElement.scrollHeight") == 760
