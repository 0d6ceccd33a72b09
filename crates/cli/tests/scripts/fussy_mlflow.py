"""Stands in for an MLflow as old as 2.12, which refuses a whole batch for a colon in one key. It also refuses the key
"banned". It prints its URL, and then each entry that it takes."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        entries = [] if self.path.endswith("create") else request.get("metrics", []) + request.get("params", [])
        if any(":" in entry["key"] or entry["key"] == "banned" for entry in entries):
            self.answer(400, {"error_code": "INVALID_PARAMETER_VALUE", "message": "Invalid name"})
            return
        for entry in entries:
            print(f"{entry['key']}={entry['value']}", flush=True)
        for key in request.keys() & {"experiment_id", "status"}:
            print(f"{key}={request[key]}", flush=True)
        self.answer(200, {"run": {"info": {"run_id": "1"}}})

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


server = HTTPServer(("127.0.0.1", 0), Handler)
print(f"http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
