import pytest
from page.browser import NEEDS, Browser

from support import lacking, missing, pmutrace


@pytest.fixture(scope="session", params=list(NEEDS))
def started(request):
    for reason in filter(None, map(lacking, NEEDS[request.param])):
        missing(reason)
    browser = Browser(request.param)
    yield browser
    browser.close()


@pytest.fixture
def browser(started):
    yield started
    assert started.problems == []


@pytest.fixture
def show(browser, tmp_path):
    """Write a page with these arguments, and open it."""

    def write_and_open(*arguments, command="report", **options):
        pmutrace(command, *arguments, "--html", tmp_path / "page.html", **options)
        browser.open(tmp_path / "page.html")

    return write_and_open
