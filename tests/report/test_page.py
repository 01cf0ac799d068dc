import shutil

import pytest

from infocurve.report.write import CAPTIONS


@pytest.fixture(scope="module")
def opened(report):
    """The page in an offline browser, with what it complained of and what it asked for."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on the PATH")
    complaints, requests = [], []
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(offline=True)
        for event in ("console", "pageerror", "requestfailed"):
            page.on(event, complaints.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto((report / "report.html").as_uri())
        yield page, complaints, requests
        browser.close()


def test_every_image_shows_offline_and_nothing_is_logged(opened, report):
    page, complaints, requests = opened
    shown = page.evaluate("[...document.images].map(i => i.naturalWidth > 0 && i.checkVisibility())")
    assert shown == [True] * len(CAPTIONS)
    assert complaints == []
    assert [url for url in requests if not url.startswith("data:")] == [(report / "report.html").as_uri()]


def test_every_link_leads_somewhere(opened):
    page, *_ = opened
    assert page.evaluate("[...document.links].every(a => document.getElementById(a.hash.slice(1)))")


def test_a_verdict_stands_beside_its_interval_control_and_variants(opened):
    page, *_ = opened
    assert " ".join(page.inner_text(".tally").split()) == "15 reproduced 1 inconclusive 1 not reproduced"
    assert page.inner_text("#C1 h3 .verdict") == "not reproduced"
    assert "1.75 / 1\t0.75 [0.65, 0.85]\t< 0.5" in page.inner_text("#C1 tr.primary")
    assert "not reproduced" in page.inner_text("#P2 tr.variant:has-text('Glorot')")


def test_text_stays_text(opened):
    page, *_ = opened
    assert page.locator("script").count() == 0
    for place in ("#P10", "#tables", "#scale"):
        assert "<script>alert('猫')</script> | $x_1$" in page.inner_text(place)
