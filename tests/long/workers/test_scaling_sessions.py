"""What `toolrelay scale` makes of a real queue whose workers have no room for another session."""

from tests.waiting import wait_for
from toolrelay.deployment.fleet import Member
from toolrelay.deployment.scaling import is_stalled, workers_for_sessions, workers_needed
from toolrelay.testing import LocalStack

TOOLS = '''
from toolrelay import session, tool

@session(per_worker=2)
def cart():
    yield []

@tool(session=cart)
def look():
    """Open the cart."""
'''
LOOK = [{"id": "c", "type": "function", "function": {"name": "look", "arguments": "{}"}}]


def test_it_asks_for_as_many_workers_as_the_waiting_sessions_need(tmp_path):
    (module := tmp_path / "carts.py").write_text(TOOLS)
    with LocalStack(module) as stack:
        client = stack.client

        def members():
            return [Member(None, worker, False) for worker in client.workers()]

        runs = [
            client.call_tools(LOOK, tools=["look"], conversation_id=f"c{n}", max_wait=0)
            for n in range(5)
        ]
        queue = wait_for(
            lambda: is_stalled(q := client.get_queue("default")) and q.depth == 3 and q
        )
        wait_for(lambda: client.workers()[0].sessions == 2)

        assert workers_needed(queue.demand, queue.capacity, members()) == 1
        assert workers_for_sessions(queue, client.tools(), members()) == 3
        assert workers_for_sessions(queue, [], members()) == 0

        for _ in range(2):
            stack.start_worker()
        assert {client.wait(run.id).calls[0].status for run in runs} == {"succeeded"}
        assert not is_stalled(client.get_queue("default"))
        assert workers_for_sessions(queue, client.tools(), members()) == 0
