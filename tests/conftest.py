import pytest
from hypothesis import HealthCheck, settings

from jaxagg.precision import float64

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def x64():
    """JAX's 64-bit mode, for tests that call one-lane functions themselves."""
    with float64():
        yield


@pytest.fixture(params=["scan", "fused"])
def engine(request):
    return request.param
