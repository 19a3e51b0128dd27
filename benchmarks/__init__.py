"""Benchmarks of wenlei and its peers, measured in the same run. See ``python -m benchmarks --help``."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
