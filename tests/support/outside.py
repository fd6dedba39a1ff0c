"""Samples and tools that belong to others. They are kept beside the checkout, not in it."""

from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"
SAMPLES = SHARED / "samples"
ABSENT = "the outside samples and tools are not beside this checkout"

needs_outside_files = pytest.mark.skipif(not SHARED.is_dir(), reason=ABSENT)
