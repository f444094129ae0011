"""Point an OpenAI client at toolrelay, and its answers use the fleet's tools."""

import json
import os

from openai import OpenAI

URL = os.environ.get("TOOLRELAY_URL", "http://127.0.0.1:8000")
KEY = os.environ.get("TOOLRELAY_API_KEY", "none")

with OpenAI(base_url=f"{URL}/v1", api_key=KEY) as client:
    completion = client.chat.completions.create(
        model=client.models.list().data[0].id,
        messages=[{"role": "user", "content": "Where is order ORD-1001?"}],
        extra_headers={"X-Toolrelay-Context": json.dumps({"customer_id": "C-1"})},
    )
    print(completion.choices[0].message.content)
    print(f"To see its calls: toolrelay trace {completion.id}")
