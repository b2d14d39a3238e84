import pytest

from support.watching import chromium


@pytest.fixture(scope="module")
def browser():
    """For one module only: while Playwright runs, `asyncio.run` cannot."""
    with chromium() as launched:
        yield launched
