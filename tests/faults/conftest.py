from __future__ import annotations

from pathlib import Path

import pytest

from async_fixtures import Inbox

pytest.register_assert_rewrite("faults.trial")

from faults.trial import Trial  # noqa: E402


@pytest.fixture
def trial(tmp_path: Path, inbox: Inbox) -> Trial:
    return Trial(tmp_path, inbox)
