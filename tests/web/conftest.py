from contextlib import ExitStack, closing

import pytest

from harness.web import Browser, Web


@pytest.fixture
def new_web():
    with ExitStack() as stack:
        yield lambda *words, **options: stack.enter_context(closing(Web(*words, **options)))


@pytest.fixture(scope="session")
def _shared_web(_lender):
    with closing(Web(_lender.cluster)) as web:
        yield web


@pytest.fixture
def web(_shared_web, shared):
    """The page of the `shared` installation."""
    return _shared_web


@pytest.fixture(scope="module")
def _browser():
    if not Browser.is_installed():
        pytest.skip("needs chromium and chromium-driver")
    with closing(Browser()) as browser:
        yield browser


@pytest.fixture
def browser(_browser):
    _browser.emulate(width=1280, scheme="light")
    yield _browser
    _browser.driver.get("about:blank")
    assert _browser.complaints() == []
