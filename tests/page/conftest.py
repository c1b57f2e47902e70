import contextlib
import os
import shutil

import pytest
from browser import Browser

from harness.hosts import Namespaces
from harness.job import REPORTS


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    """Its network has no interface that is up, so nothing that it tries can leave."""
    if shutil.which("chromium") is None:
        pytest.skip("needs Chromium, which tools/dev test --all installs")
    try:
        network = Namespaces(["unshare", *(["-Ur"] if os.geteuid() != 0 else []), "-n"])
    except OSError as error:
        pytest.skip(f"cannot make a network namespace: {error}")
    with contextlib.closing(network):
        browser = Browser(network.enter("-n"), tmp_path_factory.mktemp("browser"))
        with contextlib.closing(browser):
            browser.start()
            yield browser


@pytest.fixture
def show(browser, product, host, tmp_path):
    """Opens the page that `hangsight dump` makes, by default of the saved report.

    The test fails if any page that it opened has logged an error or made a request.
    """
    pages = []

    def open_page(arguments=(REPORTS,), on=host, **view):
        if pages:
            assert browser.complaints() == []
        done = product.command(on, "dump", *arguments, "--format", "html")
        assert done.returncode in (0, 1), done.stderr
        pages.append(tmp_path / f"page-{len(pages)}.html")
        pages[-1].write_text(done.stdout, encoding="utf-8")
        browser.open(pages[-1], **view)
        return browser

    yield open_page
    if pages:
        assert browser.complaints() == []
