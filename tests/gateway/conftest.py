import httpx2
import pytest

from demur.config.settings import Settings
from support.servers import FakeVllm, gateway, running


@pytest.fixture(scope="session")
def upstream():
    fake = FakeVllm()
    with running(fake.app) as url:
        yield fake, f"{url}/v1"


@pytest.fixture(autouse=True)
def vllm(upstream):
    upstream[0].reset()
    return upstream[0]


@pytest.fixture(scope="session")
def client(upstream):
    with gateway(Settings(upstream=upstream[1], upstream_key="engine-key\n")) as client:
        yield client


@pytest.fixture
def configured(upstream):
    return lambda **settings: gateway(Settings(**{"upstream": upstream[1]} | settings))


@pytest.fixture(scope="session")
def http(client):
    with httpx2.Client(base_url=str(client.base_url), timeout=30) as http:
        yield http
