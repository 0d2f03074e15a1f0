"""The memory that this process may use, within a container's limit if it has one."""

from distributed.system import MEMORY_LIMIT

__all__ = ["MEMORY_LIMIT"]
