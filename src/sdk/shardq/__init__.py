"""shardq: a sharded broker for delayed tasks."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shardq._public import *  # noqa: F403
else:
    # Servers import only shardq.limits and shardq.v1, and should not pay for the rest.
    def __getattr__(name):
        if name[0].isupper() or name in ("__all__", "current_task"):
            public = import_module("shardq._public")
            globals().update({each: getattr(public, each) for each in public.__all__})
            globals()["__all__"] = public.__all__
        if name not in globals():
            raise AttributeError(f"module 'shardq' has no attribute {name!r}")
        return globals()[name]

    def __dir__():
        return __getattr__("__all__")
