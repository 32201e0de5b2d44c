"""Tests for handlers. `TestHost` runs them in a real host, and `FakeAgent` with no host."""

from ._fake import FakeAgent
from ._host import TestHost

__all__ = ["FakeAgent", "TestHost"]
