"""Keep your own Responses API loop, and hand only the function calls to the workers."""

import os

from openai import OpenAI

from toolrelay import Client

MODEL = os.environ["TOOLRELAY_MODEL"]
TOOLS = ["calculate"]

with OpenAI() as openai, Client() as relay:
    definitions = relay.definitions(TOOLS, format="responses")
    items = [{"role": "user", "content": "What is 17 * 23?"}]
    for _ in range(10):
        response = openai.responses.create(model=MODEL, input=items, tools=definitions)
        if not any(item.type == "function_call" for item in response.output):
            print(response.output_text)
            break
        items += [*response.output, *relay.call_tools(response.output, tools=TOOLS).messages]
