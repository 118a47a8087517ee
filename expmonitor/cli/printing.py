"""Output for programs."""

from __future__ import annotations

import json
from typing import Any

from expmonitor.charts.export import json_safe


def print_json(value: Any) -> None:
    print(json.dumps(json_safe(value), indent=1))
