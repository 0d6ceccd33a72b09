"""Answers as an MLflow server that takes everything, and appends each request to a file. Prints its URL."""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

ANSWER = json.dumps({"experiment": {"experiment_id": "1"}, "run": {"info": {"run_id": "1"}}}).encode()


class Recorder(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", "0"))).decode()
        with Path(sys.argv[1]).open("a") as record:
            print(self.requestline, self.headers, body, file=record)
        self.send_response(200)
        self.send_header("Content-Length", str(len(ANSWER)))
        self.end_headers()
        self.wfile.write(ANSWER)

    def do_GET(self) -> None:
        self.do_POST()


server = HTTPServer(("127.0.0.1", 0), Recorder)
print(f"http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
