"""Prints the backend and its number of devices, for build.sh; or why it cannot run, and exits 4."""

import sys

from titancheck.errors import UsageError
from titancheck.plan.backend import REMOTE_LAUNCHERS, find_target
from titancheck.plan.settings import load_settings

try:
    settings = load_settings()
    target = find_target(settings)
except UsageError as error:
    print(" ".join(str(error).split()))
    sys.exit(4)
print("remote" if settings.launcher in REMOTE_LAUNCHERS else target.backend, len(target.devices))
