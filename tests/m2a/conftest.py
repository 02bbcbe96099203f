import pytest


@pytest.fixture(autouse=True)
def _on_each_device(device):
    """Also for the tests that ask for their model by name, which pytest can't see ahead."""
