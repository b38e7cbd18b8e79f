import pytest

from sonocad.denoising.engines import reference_package
from sonocad.errors import SonocadError
from tests.support import unavailable


@pytest.fixture(scope="session")
def reference():
    """The `bm3d` package. CI must have it; elsewhere its tests skip."""
    try:
        return reference_package()
    except SonocadError as error:
        unavailable(str(error))
