"""The page, in headless Chromium, with a real pointer."""

import inspect
import os
import shutil
from typing import Annotated

import pytest
from playwright.sync_api import expect, sync_playwright

import tilewright as tw
from support import random
from tilewright import Tensor
from tilewright.tools import machine

LABEL = "</script><img src=x><!--<script> $style"


@tw.jit(dynamic="t")
def layers(x: Annotated[Tensor, "t d"], w: Annotated[Tensor, "d e"]):
    with tw.label(LABEL):
        hidden = tw.relu(x @ w)  # </script><img src=x>
    with tw.label("rank"):
        return tw.sort(hidden, axis=0)


@tw.jit(dynamic="t")
def rows(x: Annotated[Tensor, "t d"]):
    for i in tw.parallel(x.shape[0]):
        x[i] += 1


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("chromium is not installed")
    assert chromium, "chromium is not installed"
    with sync_playwright() as playwright:
        flags = ["--no-sandbox", "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def show(browser, tmp_path, monkeypatch):
    """Opens what a tool writes. The page must ask for nothing more, and log nothing."""
    monkeypatch.setattr(machine, "best_rate", lambda resource, threads: 1e10)
    path, noise = tmp_path / "page.html", []
    page = browser.new_page(viewport={"width": 1400, "height": 800}, offline=True)
    page.on("console", lambda message: noise.append(message.text))
    page.on("pageerror", noise.append)
    page.on("request", lambda request: request.url == path.as_uri() or noise.append(request.url))

    def show(result):
        result.write_html(path)
        page.goto(path.as_uri())
        return page

    yield show
    page.close()
    assert noise == []


def source_line(page, kernel, words):
    lines, first = inspect.getsourcelines(kernel.__wrapped__)
    number = first + next(n for n, line in enumerate(lines) if words in line)
    return page.locator(f"#source .line[data-number='{number}']")


def lit(page, pane):
    return "\n".join(page.locator(f"#{pane} .lit").all_text_contents())


def test_lines_are_linked_across_the_panes(show):
    arguments = random(600, 64), random(64, 48)
    page = show(layers.explain(*arguments))
    assert page.locator("#code .line").all_text_contents() == layers.source(*arguments).splitlines()
    product, sort = source_line(page, layers, "x @ w"), source_line(page, layers, "tw.sort")

    sort.click()
    for pane in ("tensor", "tile", "code", "report"):
        assert "sort" in lit(page, pane)
        assert "contract" not in lit(page, pane)
        expect(page.locator(f"#{pane} .lit").first).to_be_in_viewport()
    assert "rank" in lit(page, "graph")

    product.hover()
    expect(page.locator("#tensor .near", has_text="contract")).to_have_count(1)
    assert "contract" not in lit(page, "tensor")

    page.keyboard.press("Escape")
    page.locator("#tile .line", has_text="= contract").first.hover()
    assert page.locator("#source .lit").all_text_contents() == [product.text_content()]
    expect(page.locator("#code .lit").first).to_be_in_viewport()
    assert page.locator("#graph .edge").count() > 0

    assert LABEL in lit(page, "graph")
    assert product.text_content().endswith("# </script><img src=x>")
    assert page.locator("img").count() == 0


def test_it_follows_the_systems_theme_and_hides_panes(show):
    page = show(layers.explain(random(600, 64), random(64, 48)))
    expect(page.locator("#swimlane")).to_be_hidden()
    expect(page.locator("html")).to_have_css("color-scheme", "light")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    page.get_by_role("button", name="Light or dark").click()
    expect(page.locator("html")).to_have_css("color-scheme", "light")
    page.get_by_role("button", name="Tile IR").click()
    expect(page.locator("#tile")).to_be_hidden()


def test_a_kernel_without_source_and_a_profile_without_calls(show):
    page = show(tw.jit(eval("lambda x: x + 1")).explain(random(5000)))
    page.locator("#source .line", has_text="not available").click()
    assert "add" in lit(page, "tensor")
    with tw.profile() as profile:
        pass
    expect(show(profile).locator("#summary")).to_contain_text("No compiled kernel was called.")


def test_the_swimlane_zooms_to_one_of_100000_tasks_and_leads_to_its_source(show, threads):
    threads(1)
    small, many = (random(8, 64), random(64, 48)), random(100_000, 16)
    layers(*small), rows(many)
    with tw.profile() as profile:
        layers(*small), rows(many)
    assert sum(stage.tasks for stage in profile.stages) > 100_000
    page = show(profile)
    expect(page.locator("#summary")).to_contain_text(LABEL)
    expect(page.locator("#tensor")).to_contain_text("sort")

    canvas, tooltip, shown = page.locator("canvas"), page.locator("#tooltip"), page.locator(".range")
    whole, box = shown.text_content(), canvas.bounding_box()
    when = page.evaluate(
        "const {start, length} = data.timeline, last = data.timeline.parent.at(-1);"
        "start.at(-50000) / (start[last] + length[last])"
    )
    tasks = {"x": 72 + when * (box["width"] - 82), "y": 50}  # past the names, and below the calls
    canvas.hover(position=tasks)
    page.mouse.wheel(0, -300)
    expect(shown).not_to_have_text(whole)
    canvas.dblclick(position=tasks)
    canvas.click(position={"x": box["width"] / 2, "y": 50})
    expect(tooltip).to_contain_text("stage 1, task ")
    expect(page.locator("#tensor")).not_to_contain_text("sort")
    assert "x[i] += 1" in lit(page, "source")
    assert "100,000" in lit(page, "summary")
    page.get_by_role("button", name="Fit").click()
    expect(shown).to_have_text(whole)
