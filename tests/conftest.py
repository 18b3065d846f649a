"""The suite runs on whichever device `compile()` picks; `make test` runs it once for each."""

import os

import hypothesis
import pytest

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")
pytest.register_assert_rewrite("support")


def pytest_report_header():
    from graphrt.backends.choose import open_backend

    return f"graphrt device: {open_backend(os.environ.get('GRAPHRT_DEVICE') or None).name}"
