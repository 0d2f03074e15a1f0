from tests.sources.conftest import server

__all__ = ["server"]
