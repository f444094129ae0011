"""The methods of MCP's tasks extension, which the SDK lacks. toolrelay serves and calls them."""

from typing import Any

from mcp import Method, types
from pydantic import BaseModel, ConfigDict

EXTENSION = "io.modelcontextprotocol/tasks"


class TaskParams(types.RequestParams):
    task_id: str


class UpdateParams(TaskParams):
    input_responses: dict[str, Any]


class Reply(BaseModel):
    """Any object, so that one odd field does not cost the result of a tool that has run."""

    model_config = ConfigDict(extra="allow")


GET = Method("tasks/get", TaskParams, Reply, name_param="taskId")
UPDATE = Method("tasks/update", UpdateParams, Reply, name_param="taskId")
CANCEL = Method("tasks/cancel", TaskParams, Reply, name_param="taskId")
