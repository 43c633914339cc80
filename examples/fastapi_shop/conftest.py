from pathlib import Path

import pytest
from fastapi.testclient import TestClient


@pytest.fixture
def web(shardq_kit, monkeypatch):
    """The shop, with an empty database and the settings that it has in production."""
    monkeypatch.setenv("SHOP_DATABASE", shardq_kit.database("asyncpg"))
    shardq_kit.apply(Path(__file__).with_name("shardq.toml"))
    from shop.main import app  # Only now, since its engine reads that variable.

    with TestClient(app) as client:
        yield client
