"""What an operator sees of open sessions."""

from datetime import datetime

from pydantic import BaseModel, Field


class SessionInfo(BaseModel):
    id: str
    name: str = Field(description="That of its function, or of its MCP server.")
    worker: str
    tenant: str
    customer: str | None = None
    conversation_id: str | None = Field(
        default=None, description="Null where it serves all of a customer's conversations."
    )
    run_id: str = Field(description="The run that used it last.")
    opened_at: datetime
    used_at: datetime
    calls: int = Field(description="Its calls that have not ended.")


class SessionPage(BaseModel):
    sessions: list[SessionInfo]
    next: str | None = Field(default=None, description="Pass as `cursor` for older sessions.")
