"""Let toolrelay run the loop: ask a question, watch the calls, and go on with the conversation."""

from toolrelay import Client

with Client() as client:
    run = client.start("What is the weather in Paris and Tokyo?", tools=["get_weather"])
    for event in client.events(run.id):
        if event.type == "call.finished":
            print(f"{event.details['tool']}: {event.details['status']}")
    run = client.get_run(run.id)
    print(run.output)

    history = [*run.messages, {"role": "user", "content": "And what is 17 * 23?"}]
    print(client.run(history, tools=["*"]).output)
