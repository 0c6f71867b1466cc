import pytest
from support import use_cache


@pytest.fixture
def one_cache(monkeypatch, tmp_path_factory):
    """So that the checker is compiled once, and not in every process."""
    use_cache(monkeypatch, tmp_path_factory.getbasetemp() / "checker")
