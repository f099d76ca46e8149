"""The page in headless Chromium and Firefox, against a server of our own on loopback."""

import hashlib
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.metadata import version

import psutil
import pytest

import fvagents as fv

pytestmark = pytest.mark.pages
pytest.importorskip("solara", reason="the explore extra is not installed")
browsing = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
PROGRAMS = {"chromium": ("chromium", "chromium-browser"), "firefox": ("firefox-esr", "firefox")}

OFFLINE = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
OFFLINE += ["--disable-component-update", "--disable-sync"]
EXPLORE = ["-m", "fvagents", "explore", "--port", "0", "--no-browser"]
expect = browsing.expect
expect.set_options(timeout=60_000)


@contextmanager
def stand_in_cdn(asked):
    """Solara's server fetches any asset that it lacks. Here it would ask this one, which has none."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module", params=PROGRAMS)
def browser(request, downloads):
    program = next(filter(None, map(shutil.which, PROGRAMS[request.param])), None)
    if program is None:
        pytest.skip(f"there is no {request.param} on PATH")
    if request.param == "firefox" and tuple(map(int, version("playwright").split(".")[:2])) >= (1, 65):
        pytest.skip("Firefox ESR needs playwright<1.65")
    if request.param == "firefox" and re.search(r" 1([0-3]\d|40)\.", subprocess.getoutput(f"{program} --version")):
        pytest.skip("playwright cannot drive Firefox 140 or an older one")
    # That channel drives an ordinary Firefox, by WebDriver BiDi.
    firefox = {"channel": "moz-firefox", "firefox_user_prefs": {"network.dns.disabled": True}}
    options = firefox if request.param == "firefox" else {"args": OFFLINE}
    with browsing.sync_playwright() as playwright:
        launched = playwright[request.param].launch(executable_path=program, downloads_path=downloads, **options)
        yield launched
        launched.close()


@contextmanager
def opened(browser, folder, *arguments):
    """The page that these arguments serve. Any request to another server is stopped, and fails the test."""
    outside, errors, log = [], [], folder / "server.log"
    command = [sys.executable, *arguments]
    with stand_in_cdn(outside) as cdn, log.open("w") as stderr, closing(browser.new_context()) as context:
        environment = os.environ | {"SOLARA_ASSETS_CDN": cdn, "SOLARA_HOME": str(folder)}
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=stderr, text=True) as server:
            try:
                found = re.search(r"http://(127\.0\.0\.1:\d+/)", server.stdout.readline())
                assert found, log.read_text()

                def refuse(route):
                    outside.append(route.request.url)
                    route.abort()

                context.route(re.compile(f"^(?!{re.escape(found[0])}|data:|blob:)"), refuse)
                elsewhere = re.compile(f"^(?!ws://{re.escape(found[1])})")
                context.route_web_socket(elsewhere, lambda socket: outside.append(socket.url))
                page = context.new_page()
                page.on("pageerror", lambda error: errors.append(error))
                page.goto(found[0])
                yield page, psutil.Process(server.pid)
                page.close()
            finally:
                server.send_signal(signal.SIGINT)
                try:
                    server.wait(20)
                finally:
                    server.kill()
    assert outside == [] and errors == []
    assert "Traceback" not in log.read_text()


def choose(page, menu, option):
    page.locator(".v-select", has=page.get_by_text(menu, exact=True)).click()
    page.get_by_role("option", name=option, exact=True).click()


def nudge(page, slider, key):
    page.locator(".v-input__slider", has_text=re.compile(f"^{slider} = ")).get_by_role("slider").press(key)


def play(page):
    page.get_by_role("button", name="▶").click()
    expect(page.locator(".fv-status")).to_contain_text(re.compile(r"t = (0\.0[468]|0\.[1-9]|[1-9])"))


def comes_to_rest(server):
    """Whether the server soon spends a second without computing."""
    for _ in range(20):
        before = server.cpu_times().user
        time.sleep(1)
        if server.cpu_times().user - before < 0.03:
            return True
    return False


def assert_all_in_view(page):
    """Each plot and play button lies wholly in the window, with nothing over any part of it."""
    is_clear = """element => {
        const box = element.getBoundingClientRect();
        return [0.05, 0.5, 0.95].every(x => [0.1, 0.5, 0.9].every(y =>
            element.contains(document.elementFromPoint(box.left + x * box.width, box.top + y * box.height))));
    }"""
    buttons = [page.get_by_role("button", name=name, exact=True) for name in ("Reset", "▶", "Step")]
    for element in [*page.locator(".fv-plot").all(), *buttons]:
        expect(element).to_be_in_viewport(ratio=0.99)
        assert element.evaluate(is_clear)
    for plot in page.locator(".fv-plot").all():
        assert plot.evaluate("image => image.naturalWidth > 0 && image.width > 350 && image.height > 230")


def type_in(page, field, text):
    page.get_by_label(field, exact=True).fill(text)
    page.get_by_label(field, exact=True).press("Enter")


def downloaded(page, folder):
    """Firefox does not tell Playwright of this download, so the file is looked for."""
    before = set(folder.iterdir())
    page.get_by_role("button", name="Download").click()
    for _ in range(300):
        page.wait_for_timeout(100)
        for file in set(folder.iterdir()) - before:
            if file.suffix in ("", ".toml") and (text := file.read_bytes()):
                name = f"neutral-{hashlib.sha256(text).hexdigest()[:6]}.toml"
                expect(page.locator(".fv-command")).to_have_text(f"fvagents run {name}")
                # Playwright gives Chromium's files names of its own.
                assert file.name == name or not file.suffix
                return fv.Scenario.read(file)
    pytest.fail("nothing was downloaded")


def test_the_page_loads_offline_plays_follows_its_controls_and_keeps_its_run(browser, downloads, tmp_path):
    text = "<img src=x onerror=boom()> {{ 1 + 1 }} **a**"
    with opened(browser, tmp_path, *EXPLORE, "--set", "seed=1", "--set", f"description='{text}'") as (page, server):
        status, summary, problem, plots = (page.locator(f".fv-{x}") for x in ("status", "summary", "problem", "plot"))
        expect(summary).to_contain_text("n = 1,000, θ = 2: Moran, InfiniteAlleles")
        expect(page.locator(".fv-name")).to_have_text("neutral")
        expect(page.locator(".fv-description")).to_have_text(text)
        expect(plots).to_have_count(4)
        expect(page.get_by_text("α (urn only)")).to_be_visible()
        for width, height in [(768, 1024), (1024, 768), (1280, 720)]:
            page.set_viewport_size({"width": width, "height": height})
            assert_all_in_view(page)
        first = [plot.get_attribute("src") for plot in plots.all()]

        page.get_by_role("button", name="Step", exact=True).click()
        expect(status).to_contain_text("t = 0.02:")
        for plot, before in zip(plots.all(), first, strict=True):
            expect(plot).not_to_have_attribute("src", before)
        page.get_by_role("button", name="Step", exact=True).click()
        expect(status).to_contain_text("t = 0.04:")

        page.get_by_role("button", name="Reset").click()
        expect(status).to_contain_text("t = 0:")
        expect(plots.first).to_have_attribute("src", first[0])

        nudge(page, "n", "ArrowLeft")
        expect(summary).to_contain_text("n = 500")
        choose(page, "Selection", "Fertility")
        choose(page, "Policy", "Urn, semi-Markov clock")
        expect(problem).to_contain_text("Set Policy to “Moran”, or Selection to “None”")
        choose(page, "Policy", "Urn")
        expect(summary).to_contain_text("Urn")
        nudge(page, "α", "ArrowRight")
        type_in(page, "Seed", "seven")
        expect(page.get_by_text("Type a whole number")).to_be_visible()
        type_in(page, "Seed", "6")
        expect(summary).to_contain_text(re.compile("500, .*α = 0.05, .* Fertility .* seed 6"))

        # Play leaves what is being typed alone, and goes on with the new run.
        choose(page, "Play lasts", "1 minute")
        play(page)
        page.get_by_label("Seed", exact=True).fill("")
        page.get_by_label("Seed", exact=True).press_sequentially("1,234", delay=300)
        page.keyboard.press("Enter")
        expect(summary).to_contain_text("seed 1234.")
        nudge(page, "θ", "ArrowRight")
        expect(summary).to_contain_text("θ = 3")
        expect(status).to_contain_text(re.compile(r"t = (0\.[1-9]|[1-9])"))

        # The click that leaves a field downloads what was typed.
        page.get_by_label("End time", exact=True).fill("1,000")
        assert downloaded(page, downloads).until == 1000
        type_in(page, "End time", "5")
        expect(summary).to_contain_text("until t = 5.")
        if browser.browser_type.name == "firefox":
            # The rest is the server's doing, and the same in any browser.
            return

        chosen = summary.inner_text()
        page.reload()
        expect(status).to_contain_text("t = 0:")
        expect(summary).to_have_text(chosen)
        assert comes_to_rest(server)

        # Play takes several steps for a picture, or these 250 would not end in time.
        choose(page, "Play lasts", "5 seconds")
        page.get_by_role("button", name="▶").click()
        expect(status).to_contain_text("ended", timeout=30_000)
        again = downloaded(page, downloads).run()
        assert (again.n, again.seed) == (500, 1234)
        expect(status).to_contain_text(f"At t = 5: {again.k} type")

        page.get_by_role("button", name="Undo changes").click()
        expect(summary).to_contain_text("n = 1,000, θ = 2: Moran")
        choose(page, "Play lasts", "Every step")
        # A browser that crashes or loses its network does not say that the page is closed.
        play(page)
        page.evaluate("() => { navigator.sendBeacon = () => true }")
        page.reload()
        expect(status).to_contain_text("t = 0:")
        assert comes_to_rest(server)

        # Ctrl-C must end the server even while it plays.
        play(page)


# The mutant is all but sure to be lost, unless its fitness is raised.
OWN_MODEL = """
import fvagents as fv

class Beetle(fv.Individual):
    size = fv.Trait(1.0)
    spots = fv.Trait(0)
    mutant_fitness = 0.5

    def on_birth(self, parent):
        self.size += self.model.rng.normal(0, 0.1)

    @property
    def fitness(self):
        return self.mutant_fitness if self.type == "mutant" else 1.0

fv.viz.explore(
    n=50, theta=0, initial={"wild": 49, "mutant": 1}, agent_class=Beetle, until=fv.generations(60), surviving="mutant",
    rng=1, port=0, browser=False,
)
"""


def test_a_model_of_ones_own_and_a_search_that_its_controls_end(browser, tmp_path):
    with opened(browser, tmp_path, "-c", OWN_MODEL) as (page, _):
        status, plots = page.locator(".fv-status"), page.locator(".fv-plot")
        expect(plots.first).to_have_attribute("alt", "Distribution of size")
        page.get_by_role("button", name="Step", exact=True).click()
        expect(status).to_contain_text("Searching for a run in which “mutant” survives: 1 s")
        choose(page, "Trait shown", "spots")
        type_in(page, "mutant_fitness", "2")
        expect(page.locator(".fv-description")).to_have_text("with mutant_fitness = 2", timeout=15_000)
        expect(plots.first).to_have_attribute("alt", "Distribution of spots")
        page.get_by_role("button", name="Step", exact=True).click()
        expect(status).to_contain_text("At generation 1:")
