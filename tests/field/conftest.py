import pytest

from support.manual import field_broker


@pytest.fixture(scope="module")
def field(tmp_path_factory):
    """A folder set up as the manual says, and the port of its running broker."""
    folder = tmp_path_factory.mktemp("field")
    with field_broker(folder) as port:
        yield folder, port
