import random
from types import SimpleNamespace

import pytest

from expdesign.support import streams


@pytest.fixture(autouse=True)
def repeatable_seeds(request, monkeypatch):
    """Calls without a seed still differ from one another, but a test gets the same ones every time."""
    monkeypatch.setattr(
        streams, "secrets", SimpleNamespace(randbits=random.Random(request.node.name).getrandbits)
    )
