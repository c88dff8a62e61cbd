"""What two processes compare before they talk."""

import sys

VERSION = "0.1.0"

PROTOCOL = 3
"""Raised by one whenever a message changes in a way that the other end would misread."""

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
"""Pickled code objects do not cross Python minor versions."""
