import os

import pytest

from sonocad.denoising.engines import reference_package
from sonocad.errors import SonocadError


@pytest.fixture(scope="session")
def reference():
    """The `bm3d` package. CI must have it; elsewhere its tests skip."""
    try:
        return reference_package()
    except SonocadError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
