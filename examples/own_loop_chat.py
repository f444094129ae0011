"""Keep your own Chat Completions loop, and hand only the tool calls to the workers."""

import os

from openai import OpenAI

from toolrelay import Client

MODEL = os.environ["TOOLRELAY_MODEL"]
TOOLS = ["get_weather", "calculate"]

with OpenAI() as openai, Client() as relay:
    definitions = relay.definitions(TOOLS)
    messages = [{"role": "user", "content": "What is the weather in Paris, and what is 17 * 23?"}]
    for _ in range(10):
        reply = openai.chat.completions.create(model=MODEL, messages=messages, tools=definitions)
        message = reply.choices[0].message
        if not message.tool_calls:
            print(message.content)
            break
        messages += [message, *relay.call_tools(message.tool_calls, tools=TOOLS).messages]
