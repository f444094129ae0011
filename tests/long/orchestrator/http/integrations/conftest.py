from tests.quick.orchestrator.http.integrations.conftest import asking, model, openai, parcel, stack

__all__ = ["asking", "model", "openai", "parcel", "stack"]
