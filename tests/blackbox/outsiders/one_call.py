"""Makes one call with the Python client, and prints how that ended."""

import json
import sys

from agtp_host.client import Client, Unverified

folder, address, method, path = sys.argv[1:]
try:
    reply = Client.from_dir(folder, "anonymous", address=address).call(method, path)
    print(json.dumps({"status": reply.status}))
except Exception as error:
    kind = Unverified if isinstance(error, Unverified) else type(error)
    print(json.dumps({"error": kind.__name__, "message": str(error)}))
