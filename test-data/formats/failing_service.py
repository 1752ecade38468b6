"""usage: failing_service.py REQUEST_LOG

Prints its loopback URL, then fails every request, and appends it to REQUEST_LOG as a line of JSON.
A body that contains "retry" gets 500, which schedules a retry. Any other gets 401, which blocks the outbox.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"])).decode()
        request = {"path": self.path, "idempotencyKey": self.headers["idempotency-key"], "body": body}
        with Path(sys.argv[1]).open("a") as request_log:
            print(json.dumps(request), file=request_log)
        self.send_response(500 if "retry" in body else 401)
        self.send_header("content-length", "0")
        self.end_headers()


server = HTTPServer(("127.0.0.1", 0), Handler)
print(f"http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
