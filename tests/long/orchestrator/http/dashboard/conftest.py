from tests.quick.orchestrator.http.dashboard.conftest import ask, browser, page, stack, stack_env

__all__ = ["ask", "browser", "page", "stack", "stack_env"]
