"""The public functions, which are Ray Core's. They check what the user gives them, and leave the rest to `client`."""

from nbray.api.actors import checkpoint, get_actor, kill, method
from nbray.api.connection import connection_info, current_connection, init, is_initialized, shutdown
from nbray.api.decorator import remote
from nbray.api.files import get_file, put_file
from nbray.api.generators import ObjectRefGenerator
from nbray.api.objects import cancel, free, get, get_object, put, wait
from nbray.api.runtime import (
    available_resources,
    cluster_resources,
    get_gpu_ids,
    get_runtime_context,
    nodes,
    set_resource,
)
from nbray.client.refs import ObjectRef

__all__ = [
    "ObjectRef",
    "ObjectRefGenerator",
    "available_resources",
    "cancel",
    "checkpoint",
    "cluster_resources",
    "connection_info",
    "current_connection",
    "free",
    "get",
    "get_actor",
    "get_file",
    "get_gpu_ids",
    "get_object",
    "get_runtime_context",
    "init",
    "is_initialized",
    "kill",
    "method",
    "nodes",
    "put",
    "put_file",
    "remote",
    "set_resource",
    "shutdown",
    "wait",
]
