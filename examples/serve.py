"""Serves a model over HTTP on this machine. POST an image's bytes, and get its prediction as JSON.

    python examples/serve.py MODEL [PORT]
    curl --data-binary @photo.jpg http://127.0.0.1:8000

It has no authentication. For a real service, call the predictor in the same way from your own web framework.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import shuffleformer

MAX_BYTES = 50_000_000


def make_server(model, port=8000):
    predictor = shuffleformer.load(model)  # one predictor serves all threads

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            length = self.headers.get("Content-Length", "")
            if not length.isdecimal() or int(length) > MAX_BYTES:
                return self.answer(400, {"error": f"Send one image of at most {MAX_BYTES:,} bytes."})
            try:
                prediction = predictor(self.rfile.read(int(length)))
            except shuffleformer.UserError as error:
                return self.answer(400, {"error": str(error)})
            prediction.pop("mask", None)  # a segmenter's array. Its objects have polygons
            return self.answer(200, prediction)

        def answer(self, status, value):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(value).encode() + b"\n")

    return ThreadingHTTPServer(("127.0.0.1", int(port)), Handler)


if __name__ == "__main__":
    with make_server(*sys.argv[1:]) as server:
        print(f"Serving at http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()
