"""Loads the package that the host has embedded, so that nothing needs installing, and runs it."""

import json
import os
import sys
import types

sources: list[tuple[str, str]] = json.loads(os.environ.pop("AGTP_HOST_PACKAGE"))
for name, _ in sources:
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__package__ = "agtp_host"
sys.modules["agtp_host"].__path__ = []
for name, source in sources:
    exec(compile(source, f"<{name}>", "exec"), vars(sys.modules[name]))
sys.modules["agtp_host._worker"].main()
