"""The report in headless Chromium. `make test-browser` runs these."""

import importlib.util
import os
import shutil

import numpy as np
import pytest
from support import ROOT, example, load
from test_report import HOSTILE

import fencepost as fp
from fencepost.dialects import parse_module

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
    permissions = ["clipboard-read", "clipboard-write"]
    page = browser.new_page(viewport={"width": 1440, "height": 760}, permissions=permissions)
    problems = []
    page.on("pageerror", problems.append)
    page.on("console", problems.append)
    page.on("request", lambda request: "page.html" in request.url or problems.append(request))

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
    assert "kernel.index−" in page.text_content("#growth")  # noqa: RUF001
    page.uncheck("#diff")
    assert page.locator("#ir .row").count() == len(histogram.stage("remove-checks").ir.splitlines())
    page.locator(".stage:has-text('remove-checks')").press("ArrowDown")
    assert page.text_content("#ir h2 span") == "IR after unroll-loops (no change)"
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


def clipboard(page):
    return page.evaluate("navigator.clipboard.readText()")


def test_a_copy_of_a_diff_is_that_stages_ir(show, histogram):
    page, ir = show(histogram.report().html), histogram.stage("remove-checks").ir
    page.click(".stage:has-text('remove-checks')")
    assert page.locator("#ir .removed").count() > 0
    page.click("#copy")
    assert clipboard(page) == ir
    page.evaluate("navigator.clipboard.writeText('')")
    page.press("#ir .code", "Control+a")
    page.keyboard.press("Control+c")
    assert clipboard(page) == ir


HELPERS = """
def bump(a, i):
    a[i] = a[i] * 3

def both(a):
    bump(a, 2)
    bump(a, 3)

@fp.kernel
def calls(a):
    both(a)
    bump(a, 40)
    a[7] = np.exp(a[5]) ** a[6]
"""


@pytest.mark.parametrize("target", ["sm_90", "cpu"])
def test_a_call_lights_up_what_came_from_it(show, tmp_path, target):
    kernel = load(tmp_path, HELPERS)["calls"].options(checked=False)
    page = show(kernel.compile(signature="float32[::1]", target=target).report().html)
    point_at(page, "source", "bump(a, 40)", click=True)
    assert ("160" if target == "sm_90" else "mul") in lit(page, "assembly")
    page.locator("#source .row", has_text="both(a)").last.click(position={"x": 30, "y": 8})
    assert "mul" in lit(page, "assembly")
    assert "160" not in lit(page, "assembly")


def test_the_address_keeps_the_pass_and_the_line(show, histogram):
    page = show(histogram.report().html)
    page.click(".stage:has-text('remove-checks')")
    point_at(page, "source", "fp.block.sync()", click=True)
    address, shown = page.url, lit(page, "ir")
    page.goto("about:blank")
    page.goto(address)
    assert page.text_content("#ir h2 span") == "IR after remove-checks"
    assert (lit(page, "source").strip(), lit(page, "ir")) == ("fp.block.sync()", shown)


def test_the_keyboard_alone_lights_a_line(show, histogram):
    page = show(histogram.report().html)
    while not page.evaluate("document.activeElement.matches('#source .code')"):
        page.keyboard.press("Tab")
    for _ in range(4):
        page.keyboard.press("ArrowDown")
    assert lit(page, "source").strip() == "fp.block.sync()"
    assert "barrier.sync" in lit(page, "assembly")
    page.keyboard.press("Escape")
    assert page.locator(".lit").count() == 0


def test_a_narrow_window_gives_each_pane_its_whole_width(show, histogram):
    page = show(histogram.report().html)
    page.set_viewport_size({"width": 390, "height": 800})
    page.click(".stage:has-text('remove-checks')")
    point_at(page, "source", "data[i]", click=True)
    boxes = [pane.bounding_box() for pane in page.locator(".code").all()]
    assert all(box["width"] > 360 and box["height"] > 150 for box in boxes)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.screenshot(path=os.environ.get("NARROW_SCREENSHOT"), full_page=True)


def test_lit_lines_are_counted_and_stepped_through(show, tmp_path):
    c = load(tmp_path, HELPERS)["calls"].compile(signature="float32[::1]", target="sm_90")
    page = show(c.report().html)
    point_at(page, "source", "np.exp", click=True)
    count = page.locator("#assembly .lit").count()
    assert count > 47
    assert page.text_content("#assembly .count") == f"{count} lines"
    page.click("#assembly .previous")
    assert page.text_content("#assembly .count") == f"{count} of {count}"
    box, row = (page.locator(f"#assembly {x}").bounding_box() for x in (".code", ".cursor"))
    assert box["y"] <= row["y"] < box["y"] + box["height"]
    page.click("#assembly .next")
    page.press("#assembly .code", "n")
    assert page.text_content("#assembly .count") == f"2 of {count}"


def test_the_numbers_are_true_and_whole(show):
    def use(a):
        cells = fp.dynamic_shared(np.float32)
        fp.atomic.add(cells, 0, a[0], order="release")

    c = fp.kernel(use).compile(signature="float32[::1]", target="sm_90")
    page = show(c.report().html)
    counts = [f"{len([*parse_module(stage.ir).walk()]) - 1} ops" for stage in c.stages]
    assert page.locator(".stage .ops").all_text_contents() == counts
    assert "plus what the launch asks for" in page.text_content("#facts")
    assert page.locator(".step .name").all_text_contents() == ["LLVM", "assembler"]
    assert "0.0 ms" not in page.locator(".step .time").all_text_contents()


@pytest.mark.compiles_once
def test_a_long_listing_is_drawn_only_where_it_is_seen(show, tmp_path):
    helpers = [f"def f{i}(a):\n    a[{i}] += a[{i + 1}]" for i in range(300)]
    calls = "".join(f"    f{i}(a)\n" for i in range(300))
    kernel = load(tmp_path, "\n".join([*helpers, f"@fp.kernel\ndef many(a):\n{calls}"]))["many"]
    c = kernel.compile(signature="float32[::1]", target="sm_90")
    page = show(c.report().html)
    page.evaluate(f"location.hash = 'pass=inline&line={next(tmp_path.glob('*.py')).name}:850'")
    page.wait_for_selector("#ir .lit")
    assert "add" in lit(page, "assembly")
    assert page.locator(".row").count() < 1000 < len(c.stage("inline").ir.splitlines())
    page.click("#copy")
    assert clipboard(page) == c.stage("inline").ir


def test_a_failed_compile_shows_its_stages_and_its_error(show, tmp_path):
    source = "@fp.kernel\ndef wait(a):\n    a[0] = 1\n    fp.grid.sync()\n"
    with pytest.raises(fp.CompileError) as error:
        load(tmp_path, source)["wait"].compile(signature="float32[::1]", target="sm_50")
    page = show(error.value.report().html)
    assert page.locator(".stage .name").all_text_contents() == ["capture"]
    assert page.text_content(".failed .name") == "validate"
    assert page.text_content("#failure") == str(error.value)
    assert page.text_content("#source .error").startswith("E0407: sm_50 cannot")
    assert lit(page, "ir").strip() == "kernel.barrier.grid"
    page.screenshot(path=os.environ.get("FAILURE_SCREENSHOT"))

    with pytest.raises(fp.CompileError) as error:
        load(tmp_path, source.replace("= 1", "= b"))["wait"].compile(signature="float32[::1]")
    page = show(error.value.report().html)
    assert (page.text_content(".failed .name"), lit(page, "source").strip()) == (
        "capture",
        "a[0] = b",
    )


def test_the_picture(show, histogram, tmp_path):
    page = show(histogram.report().html.replace(f"{ROOT}/", ""))
    page.click(".stage:has-text('remove-checks')")
    point_at(page, "source", "data[i]")
    picture = page.screenshot(path=os.environ.get("SCREENSHOT") or tmp_path / "report.png")
    assert len(picture) > 50_000
    assert page.evaluate("document.documentElement.scrollHeight") == 760
