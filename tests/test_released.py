from pathlib import Path

from tests.toy import Toy
from tools.surface import surface

# The cache is now sized from the model and the free memory, and is never smaller than it was.
NEW_DEFAULTS = ["parameter from_transformers cache_mb = 64", "parameter load cache_mb = 64"]


def test_everything_that_was_released_is_still_there():
    released = Path(__file__).with_name("released.txt").read_text(encoding="utf-8").splitlines()
    assert len(released) > 500
    assert sorted(set(released) - surface(Toy())) == NEW_DEFAULTS
