"""What a learner and a marker do, in a real browser."""

import os
import time

import pytest
from playwright.sync_api import expect

from bnlib import exercises
from bnlib.locations import START_PAGE
from classroom import FORWARD, FULL, RIGHT, WRITTEN, WRONG, Notebook, command, real_points, run
from jupyterlab_session import BROWSER, notebook, run_cell, session

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not BROWSER and not os.environ.get("CI"), reason="needs Chromium"),
]

SLIDER = """from bnlib.lab import plots, sliders
sliders.explore(lambda rate: plots.curves({"": [0, rate]}, xlabel="x", ylabel="y"), rate=([1, 2], 1))"""


def eventually(condition):
    for _ in range(300):
        if condition():
            return
        time.sleep(0.2)
    raise TimeoutError


def test_from_the_start_page_to_a_green_check_and_a_slider(tmp_path):
    with session(command("bnlib", "start"), tmp_path) as (page, _):
        page.get_by_role("link", name="4. The forward pass").click()
        lesson = notebook(page, FORWARD)
        run_cell(lesson, "from bnlib import check")
        run_cell(lesson, "def batchnorm_forward", WRONG)
        check = run_cell(lesson, 'check("batchnorm_forward"')
        expect(check).to_contain_text("a known mistake, eps_outside_root")

        run_cell(lesson, "def batchnorm_forward", RIGHT)
        run_cell(lesson, 'check("batchnorm_forward"')
        expect(check).to_contain_text("batchnorm_forward: passed")

        page.keyboard.press("ControlOrMeta+s")
        saved = tmp_path / "workspace" / f"{FORWARD}.ipynb"
        eventually(lambda: b"batchnorm_forward: passed" in saved.read_bytes())
        points = f"{exercises.find('batchnorm_forward').points} / {real_points(FORWARD)}"
        assert f"{FORWARD} {points}" in " ".join(run(tmp_path, "bnlib", "progress").split())

        lesson.get_by_role("link", name="All lessons").click()
        expect(run_cell(notebook(page, START_PAGE), "bnlib.progress()")).to_contain_text(points)

        expect_a_slider_to_redraw_its_plot(page)


def expect_a_slider_to_redraw_its_plot(page):
    run_cell(notebook(page, START_PAGE), "bnlib.progress()", SLIDER)
    picture = page.locator("img.widget-image")
    before = picture.get_attribute("src")
    page.locator(".noUi-handle").press("ArrowRight")
    expect(page.locator(".widget-readout")).to_have_text("2")
    expect(picture).not_to_have_attribute("src", before)


def test_a_mark_from_the_formgrader_reaches_the_csv(course):
    attack = "<script>document.title = 'run'</script><img src=x onerror=\"document.title = 'run'\">"
    course.submit("ada", Notebook.solved().set("written", f"{WRITTEN} {attack}"))
    course.grade()
    with session(command("jupyterlab"), course.root) as (page, address):
        page.goto(f"{address}/formgrader/gradebook/{FORWARD}/{FORWARD}")
        link = page.get_by_role("link", name="Submission #1")
        page.goto(address + link.get_attribute("href"))
        expect(page.get_by_text(WRITTEN)).to_be_visible()
        assert page.title() != "run"
        expect(page.locator("input#test_batchnorm_forward")).to_have_attribute("placeholder", "3")
        with page.expect_response(lambda response: response.request.method == "PUT"):
            page.locator("input#written").fill("1.5")
            page.keyboard.press("Tab")
    course.grade()
    assert course.scores() == {"ada": FULL + 1.5}
    assert course.rows()["ada"]["unmarked"] == "0"
