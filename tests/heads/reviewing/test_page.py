"""The page in Chromium. The target's classes are called `mug`, `<b>pen` and `=1+1`."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import featcache
import heads

sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def served(painted, tmp_path):
    with heads.review(shutil.copytree(painted / "run", tmp_path / "run"), browser=False) as served:
        yield served


@pytest.fixture
def tab(browser, served):
    faults = []
    with browser.new_context() as context:
        context.on("request", lambda request: request.url.startswith(served.url) or faults.append(request.url))
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        tab = context.new_page()
        tab.goto(served.url)
        expect(tab.locator(".tile").first).to_be_focused()
        yield tab
        assert not faults and not tab.locator("b b, span b:text-is('pen')").count()


def press(tab, *keys):
    for key in keys:
        tab.keyboard.press(key)
    expect(tab.locator("#saved")).to_contain_text("Saved")


def places(tab):
    return tab.locator(".tile").evaluate_all("tiles => tiles.map(tile => Number(tile.dataset.place))")


def test_a_whole_review_by_keyboard(tab, served):
    group = places(tab)
    assert tab.locator(".tile img").first.evaluate("image => image.decode().then(() => image.naturalWidth)") == 48
    expect(tab.locator(".sources figure")).to_have_count(6)
    press(tab, "ArrowRight", "Space")
    expect(tab.locator("#accept")).to_contain_text(f"Label these {len(group) - 1} as")
    press(tab, "Enter")
    assert served.labelled == len(group) - 1 and places(tab) == [group[1]]

    press(tab, "9", *"mu")
    expect(tab.get_by_role("option")).to_have_text(["mugEnter", "New class mu"])
    press(tab, "Escape", *"a<i>b", "Enter")
    expect(tab.locator("#classes span")).to_have_text(["<b>pen", "=1+1", "mug", "a<i>b"])
    press(tab, "Control+z")
    assert served.labelled == len(group) - 1 and places(tab) == [group[1]]
    press(tab, "?")
    expect(tab.locator("#piles")).to_contain_text("Skipped1")

    press(tab, "]")
    expect(tab.locator("#screen h1")).to_have_text("<b>pen")
    press(tab, "PageDown")
    expect(tab.locator("#screen h1")).to_have_text("=1+1")
    press(tab, "Space", "ArrowRight", "Space", "3")
    expect(tab.locator(".badge.moved")).to_have_text(["✓ mug"] * 2)
    press(tab, "Control+z")
    expect(tab.locator(".badge.moved")).to_have_count(0)

    press(tab, "]")
    expect(tab.locator(".stage")).to_be_visible()
    expect(tab.locator("#accept")).to_be_hidden()
    assert ".png" not in tab.content()
    run = heads.open_run(served.finish().path)
    for _ in range(5):
        place = int(tab.locator(".stage").get_attribute("data-place"))
        press(tab, str(1 + run.classes.index(run.review.path(place).partition("/")[0])))
    expect(tab.locator("#accuracy")).to_contain_text("from 5 images")

    press(tab, "]")
    expect(tab.locator("#write")).to_be_focused()
    press(tab, "Enter")
    expect(tab.locator("#command")).to_contain_text("--target-labels")
    assert served.finished.audit.images == 5 and len(served.finished.record["target_labels"]) == len(group) - 1


def test_a_suggested_word_names_a_new_class(browser, painted, tmp_path, monkeypatch):
    monkeypatch.setattr("heads.reviewing.words.local_workers", ThreadPoolExecutor)
    monkeypatch.setattr(featcache, "suggest_words", lambda recipe, means, mean, count: [["mug", "teapot"]] * len(means))
    with monkeypatch.context() as patch:
        patch.setattr(featcache, "has_text_tower", lambda recipe: True)
        served = heads.review(shutil.copytree(painted / "run", tmp_path / "run"), browser=False)
    with served, browser.new_page() as tab:
        tab.goto(served.url)
        expect(tab.locator(".word")).to_have_text(["teapot"])
        tab.locator(".word").click()
        expect(tab.locator("#classes span").last).to_have_text("teapot")


def test_the_mouse_a_second_tab_a_reload_and_a_lost_server(tab, served):
    other = tab.context.new_page()
    other.goto(served.url + "#class/mug")
    size = len(places(tab))
    tab.locator(".tile").nth(2).click()
    expect(tab.locator(".tile").nth(2)).to_contain_text("Taken out")
    tab.locator("#choices button", has_text="mug").click()
    expect(other.locator("#undo")).to_have_attribute("title", f"You labelled {size - 1} images as mug")

    other.get_by_role("button", name="Rename or merge").click()
    other.locator("#new-name").fill("=1+1")
    other.get_by_role("button", name="Merge", exact=True).click()
    expect(other.locator("#screen h1")).to_have_text("=1+1")
    tab.reload()
    expect(tab.locator("#classes span")).to_have_text(["<b>pen", "=1+1"])
    expect(tab.locator(".tile").first).to_be_focused()

    served.close()
    tab.keyboard.press("1")
    expect(tab.locator("#toast")).to_contain_text("Not saved")
    expect(tab.locator("#saved")).to_have_text("Not connected")
    assert served.labelled == size - 1
