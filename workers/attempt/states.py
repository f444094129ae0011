"""The states of an attempt, and the table of its transitions. Nothing here has an effect.

In each state, the runner does one thing and names what came of it: a trigger. The table then
gives the next state. Most attempts go READING, PREPARING, CLAIMING, RUNNING, FINISHING, DONE.

"Hooks" are the user's code that runs before the claim: validators and approval hooks.
"""

from enum import StrEnum, auto


class State(StrEnum):
    READING = auto()
    """Read the call that the message names."""
    GATHERING = auto()
    """Wait for the calls that join this one in a batch, and start their attempts."""
    PREPARING = auto()
    """Run the hooks."""
    STOPPING_HOOKS = auto()
    """Ask the hooks to stop, and kill them if the pool can."""
    PUTTING_BACK = auto()
    """Have the call placed again."""
    REFUSING = auto()
    """End the call without running its tool."""
    HOOKS_LINGERING = auto()
    """Keep the slot until a hook that would not stop has ended."""

    CLAIMING = auto()
    """Ask the ledger for the right to run the tool."""
    RUNNING = auto()
    """Run the tool."""
    COLLECTING = auto()
    """The tool returned in time. Wait while its result is rendered and encoded."""
    FINISHING = auto()
    """Report the tool's own outcome."""

    CANCELLING = auto()
    """Stop the tool because its call was cancelled. An outcome of its own still counts."""
    STOPPING = auto()
    """Stop the tool because its time is up, or the worker's is."""
    CUTTING_OFF = auto()
    """Report that the tool was cut off."""
    LINGERING = auto()
    """Keep the slot and the permit until the tool has ended, then report what it gave as late."""

    ABANDONING = auto()
    """Stop the tool because the ledger has revoked the lease, and ended the attempt itself."""
    ABANDONED_LINGERING = auto()
    """Keep the slot until that tool has ended."""

    DONE = auto()


class Trigger(StrEnum):
    # From the ledger.
    READY = auto()
    LEADS_A_BATCH = auto()
    GRANTED = auto()
    NOTHING_TO_RUN = auto()
    """The message was stale, or the claim was not granted."""
    REPORTED = auto()

    # From the user's code.
    PREPARED = auto()
    OUTCOME = auto()
    """It gave an outcome. Before the claim, that is a reason not to run the tool."""
    RETURNED = auto()
    """The tool returned before it was asked to stop, but its outcome is not here yet."""
    HALTED = auto()
    """It ended with no outcome: it was interrupted, never began, or its process died."""
    STILL_RUNNING = auto()

    # Reasons to stop.
    TIME_UP = auto()
    CANCELLED = auto()
    REVOKED = auto()
    SHUTDOWN = auto()
    BETTER_ELSEWHERE = auto()
    """This worker is draining, lacks the tool, or could not run the hooks in time."""


TRANSITIONS: dict[State, dict[Trigger, State]] = {
    State.READING: {
        Trigger.READY: State.PREPARING,
        Trigger.NOTHING_TO_RUN: State.DONE,
        Trigger.BETTER_ELSEWHERE: State.PUTTING_BACK,
        Trigger.LEADS_A_BATCH: State.GATHERING,
    },
    State.GATHERING: {
        Trigger.READY: State.PREPARING,
    },
    State.PREPARING: {
        Trigger.PREPARED: State.CLAIMING,
        Trigger.OUTCOME: State.REFUSING,
        Trigger.HALTED: State.REFUSING,
        Trigger.BETTER_ELSEWHERE: State.PUTTING_BACK,
        Trigger.TIME_UP: State.STOPPING_HOOKS,
        Trigger.SHUTDOWN: State.STOPPING_HOOKS,
    },
    State.STOPPING_HOOKS: {
        Trigger.PREPARED: State.CLAIMING,
        Trigger.OUTCOME: State.REFUSING,
        Trigger.HALTED: State.REFUSING,
        Trigger.STILL_RUNNING: State.REFUSING,
        Trigger.BETTER_ELSEWHERE: State.PUTTING_BACK,
    },
    State.PUTTING_BACK: {
        Trigger.REPORTED: State.DONE,
        Trigger.STILL_RUNNING: State.HOOKS_LINGERING,
    },
    State.REFUSING: {
        Trigger.REPORTED: State.DONE,
        Trigger.STILL_RUNNING: State.HOOKS_LINGERING,
    },
    State.HOOKS_LINGERING: {
        Trigger.HALTED: State.DONE,
    },
    State.CLAIMING: {
        Trigger.GRANTED: State.RUNNING,
        Trigger.BETTER_ELSEWHERE: State.PUTTING_BACK,
        Trigger.NOTHING_TO_RUN: State.DONE,
    },
    State.RUNNING: {
        Trigger.OUTCOME: State.FINISHING,
        Trigger.RETURNED: State.COLLECTING,
        Trigger.HALTED: State.CUTTING_OFF,
        Trigger.TIME_UP: State.STOPPING,
        Trigger.SHUTDOWN: State.STOPPING,
        Trigger.CANCELLED: State.CANCELLING,
        Trigger.REVOKED: State.ABANDONING,
    },
    State.COLLECTING: {
        Trigger.OUTCOME: State.FINISHING,
        Trigger.HALTED: State.CUTTING_OFF,
        Trigger.TIME_UP: State.STOPPING,
    },
    State.FINISHING: {
        Trigger.REPORTED: State.DONE,
    },
    State.CANCELLING: {
        Trigger.OUTCOME: State.FINISHING,
        Trigger.RETURNED: State.COLLECTING,
        Trigger.HALTED: State.CUTTING_OFF,
        Trigger.STILL_RUNNING: State.CUTTING_OFF,
    },
    State.STOPPING: {
        # What a tool gives once it has been told that its time is up may be half the work.
        Trigger.OUTCOME: State.CUTTING_OFF,
        Trigger.RETURNED: State.COLLECTING,
        Trigger.HALTED: State.CUTTING_OFF,
        Trigger.STILL_RUNNING: State.CUTTING_OFF,
    },
    State.CUTTING_OFF: {
        Trigger.HALTED: State.DONE,
        Trigger.OUTCOME: State.LINGERING,
        Trigger.STILL_RUNNING: State.LINGERING,
    },
    State.LINGERING: {
        Trigger.REPORTED: State.DONE,
    },
    # The ledger keeps an outcome that is reported after a revocation as a late result.
    State.ABANDONING: {
        Trigger.OUTCOME: State.FINISHING,
        Trigger.RETURNED: State.ABANDONED_LINGERING,
        Trigger.HALTED: State.DONE,
        Trigger.STILL_RUNNING: State.ABANDONED_LINGERING,
    },
    State.ABANDONED_LINGERING: {
        Trigger.OUTCOME: State.FINISHING,
        Trigger.HALTED: State.DONE,
    },
}


def next_state(state: State, trigger: Trigger) -> State:
    try:
        return TRANSITIONS[state][trigger]
    except KeyError:
        raise ValueError(f"An attempt that is {state} cannot meet {trigger}.") from None
