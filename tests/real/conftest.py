"""A real model. With DEMUR_TEST_UPSTREAM set, the contract also runs against the vLLM at that URL."""

import os

import pytest

from demur.config.settings import Settings
from support.adapter import SMALL_MODEL, write_adapter
from support.servers import gateway

UPSTREAM = os.environ.get("DEMUR_TEST_UPSTREAM")


@pytest.fixture(scope="session")
def adapter_path(tmp_path_factory):
    return write_adapter(tmp_path_factory.mktemp("adapter"))


@pytest.fixture(scope="session")
def embedded(adapter_path):
    with gateway(Settings(model=SMALL_MODEL, adapters={"tuned.v1": adapter_path}, dtype="float32")) as client:
        yield client


@pytest.fixture(scope="session")
def upstream():
    if not UPSTREAM:
        pytest.skip("DEMUR_TEST_UPSTREAM is not set")
    with gateway(Settings(upstream=UPSTREAM, upstream_key=os.environ.get("DEMUR_TEST_KEY"))) as client:
        yield client


@pytest.fixture(scope="session", params=["embedded", "upstream"])
def client(request):
    return request.getfixturevalue(request.param)
