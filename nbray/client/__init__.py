"""A process's connection to its server. A kernel has one, and so does every worker.

    api -> Client -> Link    messages: `local` (a unix socket) or `exchange` (gRPC)
                  -> Blobs   large values: `shared_memory` or `transfers` (gRPC)

`private` starts a server; `remote` reaches one by a route, which is `direct` or `ssh`.

Ctrl-C can land on any line here, and a ref can be dropped on any thread, inside any lock. It imports only `wire`.
"""
