from tests.agent.tell.conftest import _no_proxy, outlets, receiver

__all__ = ["_no_proxy", "outlets", "receiver"]
