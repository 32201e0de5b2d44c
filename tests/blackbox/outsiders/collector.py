"""An OTLP/HTTP receiver on loopback, which decodes with OpenTelemetry's own message types.

It prints its port, and appends each span to a file as a line of JSON. Given a folder as
well, it speaks TLS with the files there, and asks for a client's certificate.
"""

import json
import ssl
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def plain(attributes):
    return {each.key: each.value.string_value or each.value.int_value for each in attributes}


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        assert self.path == "/v1/traces"
        body = self.rfile.read(int(self.headers["Content-Length"]))
        with open(sys.argv[1], "a") as out:
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                for span in (span for scope in resource.scope_spans for span in scope.spans):
                    ids = {
                        "trace": span.trace_id.hex(),
                        "name": span.name,
                        "id": span.span_id.hex(),
                        "parent": span.parent_span_id.hex(),
                        "tenant": self.headers["X-Tenant"],
                    }
                    facts = {**plain(resource.resource.attributes), **plain(span.attributes)}
                    print(json.dumps({**ids, **facts}), file=out)
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


server = HTTPServer(("127.0.0.1", 0), Receiver)
for folder in sys.argv[2:]:
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=f"{folder}/ca.crt")
    tls.load_cert_chain(f"{folder}/collector.crt", f"{folder}/collector.key")
    tls.verify_mode = ssl.CERT_REQUIRED
    server.socket = tls.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
server.serve_forever()
