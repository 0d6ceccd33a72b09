"""Stands in for S3's regions, which SeaweedFS lacks. Each bucket is in eu-north-1, and has one object, whose key is in
KEYS. It prints its URL."""

from http.server import BaseHTTPRequestHandler, HTTPServer

REGION = "eu-north-1"
KEYS = {"lab": "v1/a", "odd": "v1//a"}
LISTING = """<ListBucketResult><Contents><Key>{}</Key><Size>2</Size>
<LastModified>2026-01-01T00:00:00.000Z</LastModified></Contents></ListBucketResult>"""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, _, query = self.path.partition("?")
        if f"/{REGION}/s3/" not in self.headers["Authorization"]:
            self.answer(301, "<Error><Code>PermanentRedirect</Code></Error>")
        elif query:
            self.answer(200, LISTING.format(KEYS[path.strip("/")]))
        else:
            self.answer(200, "a\n")

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("x-amz-bucket-region", REGION)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"1"')
        self.send_header("Last-Modified", "Thu, 01 Jan 2026 00:00:00 GMT")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


server = HTTPServer(("127.0.0.1", 0), Handler)
print(f"http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
