"""The page in headless Chromium, opened from disk."""

import shutil

import pytest
from gantry_robot import NAMES, Gantry
from report_run import MARKUP, awkward_run

import vlaprobe as vp

pytestmark = pytest.mark.peers
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
SIZES = {"laptop": {"width": 1366, "height": 768}, "phone": {"width": 375, "height": 667}}
CLICK_EVERY_LINK = """() => [...document.querySelectorAll("[data-where]")].map((link) => {
    link.click();
    return [link.className, link.textContent, parseInt(document.getElementById("matches").textContent)];
})"""


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    return vp.report(awkward_run(tmp_path_factory.mktemp("run"))).html().as_uri()


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    assert shutil.which("chromium"), "needs chromium on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)


@pytest.fixture
def tab(browser, address):
    """It fails its test on any console message, dialog, or request that is not for a local file."""
    tab, complaints = browser.new_page(viewport=SIZES["laptop"], offline=True), []
    for event in ("console", "pageerror", "dialog", "requestfailed"):
        tab.on(event, lambda complaint: complaints.append(complaint))
    tab.on(
        "request", lambda request: request.url.startswith(("file:", "data:")) or complaints.append(request)
    )
    tab.set_default_timeout(15_000)
    tab.goto(address)
    yield tab
    tab.close()
    assert not complaints


def shows(tab, selector, text):
    tab.locator(selector, has_text=text).wait_for()


@pytest.mark.parametrize("size", SIZES)
def test_a_bar_leads_to_its_episodes_and_one_plays(tab, size):
    tab.set_viewport_size(SIZES[size])
    bar = tab.locator(".policy", has_text="nb-joint").locator(".part.grounding").last
    bar.click()
    assert tab.locator(".entry").count() == int(bar.text_content()) == 18
    tab.locator(".entry", has_text="wrong_object").first.click()
    shows(tab, "#verdict", "grounding: wrong_object")
    assert {"named", "chosen"} <= set(tab.locator("#top text").all_text_contents())

    pictures = []
    tab.click("#play")
    shows(tab, "#play", "Pause")
    shows(tab, "#play", "Play")
    assert tab.input_value("#seek") == tab.get_attribute("#seek", "max")
    for _ in range(2):
        pictures.append([tab.locator(view).screenshot() for view in ("#video", "#top")])
        tab.click(".event.wrong")
    assert all(end != commitment for end, commitment in zip(*pictures, strict=True))
    assert tab.evaluate("document.documentElement.scrollWidth") == SIZES[size]["width"]


def test_every_link_finds_as_many_episodes_as_it_says(tab):
    links = tab.evaluate(CLICK_EVERY_LINK)
    counts = [(text, found) for kind, text, found in links if "finding" not in kind]
    assert len(counts) > 500
    assert [(text, found) for text, found in counts if int(text.split("/")[-1]) != found] == []
    leads = [(text, found) for kind, text, found in links if "lead" in kind and "no episode has" not in text]
    assert [(text, found) for text, found in leads if f" {found} " not in text] == []


def test_markup_stays_text_in_the_browser(tab):
    tab.fill("#search", "<SCRIPT>")
    shows(tab, "#matches", "54 of 162")
    shows(tab, "#instruction", MARKUP)
    tab.select_option("[name=outcome]", label="error")
    tab.fill("#search", "")
    shows(tab, "#evidence", f"RuntimeError: {MARKUP}")
    shows(tab, "#which", MARKUP)


def test_an_episode_is_found_by_name_even_if_it_is_missing(tab):
    tab.select_option("[name=outcome]", label="missing")
    tab.fill("#search", "train/1")
    shows(tab, "#no-story", "has not been played")
    tab.fill("#search", "train/0")
    tab.locator("#episode").wait_for(state="hidden")
    tab.click("#clear")
    shows(tab, "#matches", "162 of 162")
    tab.click("#more")
    assert tab.locator(".entry").count() == 162


def test_a_long_name_stays_inside_the_view_from_above(browser, tmp_path):
    env, recorder, name = Gantry(), vp.Recorder(tmp_path, "mine"), "wooden_cabinet_1_middle_region"
    parts = NAMES | {"destinations": {name: "left_pad", "shelf": "shelf"}}
    recorder.start(env.model, env.data, "do it", ("can_1", name), **parts)
    recorder.finish(False)
    with browser.new_page(offline=True) as tab:
        tab.goto(vp.report(tmp_path).html().as_uri())
        text, view = (
            one.bounding_box() for one in (tab.locator("#top text", has_text=name), tab.locator("#top"))
        )
    assert view["x"] <= text["x"] <= view["x"] + view["width"] - text["width"]
