"""Stream an answer to an OpenAI client. The tools run on the workers, unseen."""

import os

from openai import OpenAI

URL = os.environ.get("TOOLRELAY_URL", "http://127.0.0.1:8000")
KEY = os.environ.get("TOOLRELAY_API_KEY", "none")

with OpenAI(base_url=f"{URL}/v1", api_key=KEY) as client:
    stream = client.chat.completions.create(
        model=client.models.list().data[0].id,
        messages=[{"role": "user", "content": "What is 17 * 23?"}],
        stream=True,
        stream_options={"include_usage": True},
    )
    for chunk in stream:
        if chunk.usage:
            print(f"\n({chunk.usage.total_tokens} tokens)")
        else:
            print(chunk.choices[0].delta.content or "", end="", flush=True)
