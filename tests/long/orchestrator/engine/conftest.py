from tests.quick.orchestrator.engine.conftest import api, ask, models_file, scripts, stack

__all__ = ["api", "ask", "models_file", "scripts", "stack"]
