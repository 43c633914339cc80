"""The former name of `slots`, which tests/sdk/test_hazards.py still imports."""

import sys

from shardq._worker import slots

sys.modules[__name__] = slots
