"""A process's connection to its server. A kernel has one, and so does every worker.

    api -> Client -> Link    messages: `local` (a unix socket) or `remote` (gRPC)
                  -> Blobs   large values: `shared_memory`, or `remote` again

Ctrl-C can land on any line here, and a ref can be dropped on any thread, inside any lock. It imports only `wire`.
"""
