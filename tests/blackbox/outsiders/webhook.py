"""Checks one HTTP request with the Standard Webhooks library, and prints its id and its body."""

import json
import sys

from standardwebhooks import Webhook

secret, request = sys.argv[1:]
head, body = request.split("\r\n\r\n", 1)
headers = dict(line.split(": ", 1) for line in head.split("\r\n")[1:])
print(json.dumps({"id": headers["webhook-id"], "body": Webhook(secret).verify(body, headers)}))
