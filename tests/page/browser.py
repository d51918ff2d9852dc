"""Use a page in a headless browser as its reader would. The browser reaches no network."""

import os
import shutil
from pathlib import Path

from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.support.wait import WebDriverWait

NEEDS = {"chromium": ("chromium", "chromedriver"), "firefox": ("firefox-esr", "geckodriver")}
_CHROMIUM_FLAGS = """
    --headless --disable-gpu --disable-dev-shm-usage --disable-quic --disable-background-networking
    --disable-component-update --disable-default-apps --disable-extensions --disable-sync
    --disable-domain-reliability --disable-breakpad --no-pings --no-proxy-server --no-first-run
    --disable-smooth-scrolling
"""
_FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "dom.push.connection.enabled": False,
    "app.normandy.enabled": False,
    "general.smoothScroll": False,
}
_PATIENCE_SECONDS = 60
_FIND = """
    const [selector, text] = arguments;
    const found = [...document.querySelectorAll(selector)].find((each) => each.textContent.startsWith(text));
    if (!found) throw new Error(`no ${selector} starts with "${text}"`);
"""


def _chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in [*_CHROMIUM_FLAGS.split(), "--host-resolver-rules=MAP * ~NOTFOUND"]:
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


def _firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location = shutil.which("firefox-esr")
    options.add_argument("-headless")
    for name, value in _FIREFOX_PREFERENCES.items():
        options.set_preference(name, value)
    return webdriver.Firefox(options, webdriver.FirefoxService(shutil.which("geckodriver")))


class Browser:
    def __init__(self, name):
        self.name, self._size = name, None
        self.driver = _chromium() if name == "chromium" else _firefox()

    def close(self):
        self.driver.quit()

    def open(self, page, view="", size=(1280, 1100)):
        if size != self._size:
            self.driver.set_window_size(*size)
            self._size = size
        url = Path(page).absolute().as_uri()
        if self.driver.current_url.startswith(url):  # A change after the "#" alone would load nothing.
            self.driver.get("about:blank")
        self.driver.get(f"{url}#{view}")
        is_ready = (
            "return location.href.startsWith(arguments[0]) && performance.getEntriesByName('usable').length"
        )
        self.wait(lambda: self.run(is_ready, url))
        self.run("""
            window.problems = [];
            addEventListener("error", (event) => problems.push(event.message));
            addEventListener("securitypolicyviolation", (event) => problems.push(event.blockedURI));""")

    @property
    def problems(self):
        """Exceptions, and requests for anything but the page."""
        requests = self.run("return performance.getEntriesByType('resource').map((entry) => entry.name)")
        log = self.driver.get_log("browser") if self.name == "chromium" else []
        errors = [entry["message"][-300:] for entry in log if entry["level"] == "SEVERE"]
        return [
            *self.run("return window.problems ?? []"),
            *errors,
            *(r for r in requests if r[:5] != "data:"),
        ]

    def wait(self, condition):
        return WebDriverWait(self.driver, _PATIENCE_SECONDS, 0.02).until(lambda _: condition())

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def texts(self, selector):
        """The text of each matching element that is visible."""
        shown = "[...document.querySelectorAll(arguments[0])].filter((each) => each.checkVisibility())"
        return self.run(f"return {shown}.map((each) => each.textContent)", selector)

    def rows(self, table="#table"):
        cells = "(row) => [...row.cells].map((cell) => cell.textContent)"
        return self.run(
            f"return [...document.querySelectorAll(arguments[0])].map({cells})", f"{table} tbody tr"
        )

    def figures(self):
        """The table, by name and then by group and heading. A time is in ns, as its tooltip has it."""
        groups, headings, *rows = self.run("""
            const text = (cell) => /^([\\d,]+) ns/.exec(cell.title)?.[1] ?? cell.textContent;
            const cells = (row) => [...row.cells].flatMap((cell) => Array(cell.colSpan).fill(text(cell)));
            return [...document.querySelectorAll("#table tr")].map(cells);""")
        keys = list(zip(groups, headings, strict=True))
        return {row[0]: dict(zip(keys[1:], row[1:], strict=True)) for row in rows}

    def style(self, selector, text, name):
        return self.run(f"{_FIND} return getComputedStyle(found)[arguments[2]]", selector, text, name)

    def box(self, selector, text=""):
        """Scroll to the first matching element whose text starts with `text`, and return its rectangle."""
        scroll = "found.scrollIntoView({block: 'nearest', inline: 'nearest'});"
        return self.run(f"{_FIND} {scroll} return found.getBoundingClientRect().toJSON()", selector, text)

    def _at(self, selector, text="", across=0.5, down=None):
        """`across` is a share of the width, and `down` is in pixels."""
        box, actions = self.box(selector, text), ActionChains(self.driver, duration=0)
        y = box["y"] + (box["height"] / 2 if down is None else down)
        actions.w3c_actions.pointer_action.move_to_location(round(box["x"] + across * box["width"]), round(y))
        return actions

    def point(self, *place, **options):
        self._at(*place, **options).perform()
        return self.texts("#tip div")

    def click(self, *place, **options):
        self._at(*place, **options).click().perform()

    def double_click(self, *place, **options):
        """On a busy machine the two clicks can be too far apart for the browser, so they are repeated."""
        self.driver.execute_script(
            "const seen = document.body.dataset; delete seen.doubleClick;"
            "document.addEventListener('dblclick', () => { seen.doubleClick = 'yes'; }, {once: true});"
        )
        for _ in range(5):
            self._at(*place, **options).double_click().perform()
            if self.driver.execute_script("return document.body.dataset.doubleClick"):
                return
        raise AssertionError("the browser saw no double click")

    def drag(self, selector, start, stop):
        actions = self._at(selector, across=start).click_and_hold()
        actions.move_by_offset(round((stop - start) * self.box(selector)["width"]), 0).release().perform()

    def pinch(self, selector, across):
        """Turn the wheel with Ctrl held, to zoom in."""
        box = self.box(selector)
        origin = ScrollOrigin.from_viewport(round(box["x"] + across * box["width"]), round(box["y"] + 5))
        held = ActionChains(self.driver).key_down(Keys.CONTROL)
        held.scroll_from_origin(origin, 0, -300).key_up(Keys.CONTROL).perform()

    def press(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()

    def type(self, selector, text):
        self.click(selector)
        self.press(text)

    def back(self):
        before = self.driver.current_url
        self.driver.back()
        self.wait(lambda: self.driver.current_url != before)
