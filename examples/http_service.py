"""A tool that is an HTTP service. This program starts the service, and a stack of its own."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from toolrelay import http_tool

quote_shipping = http_tool(
    name="quote_shipping",
    description="Get the price of shipping a parcel.",
    url=os.environ.get("SHIPPING_URL", "https://shipping.example/quotes"),
    parameters={
        "type": "object",
        "properties": {"kilograms": {"type": "number"}},
        "required": ["kilograms"],
    },
    idempotent=True,
)


class Shipping(BaseHTTPRequestHandler):
    """Stands in for a Lambda function or a Cloud Run service."""

    def do_POST(self) -> None:
        kilograms = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["kilograms"]
        too_heavy = kilograms > 30
        answer = {"error": "At most 30 kg."} if too_heavy else {"euros": 4 + 2 * kilograms}
        self.send_response(422 if too_heavy else 200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())


if __name__ == "__main__":
    from toolrelay.testing import LocalStack

    with HTTPServer(("127.0.0.1", 0), Shipping) as service:
        threading.Thread(target=service.serve_forever, daemon=True).start()
        env = {"SHIPPING_URL": f"http://127.0.0.1:{service.server_port}/quotes"}
        with LocalStack(__file__, env=env) as stack:
            for kilograms in (3, 50):
                arguments = json.dumps({"kilograms": kilograms})
                asked = {"id": "1", "function": {"name": "quote_shipping", "arguments": arguments}}
                [call] = stack.client.call_tools([asked], tools=["quote_shipping"]).calls
                print(f"{kilograms} kg: {call.status}: {call.content}")
        service.shutdown()
