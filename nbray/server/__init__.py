"""The server: sessions, objects, the lives of tasks and actors, names and the ledger, on one event loop.

    private.py  (a unix socket) \\                 / objects   counts and outcomes
                                 core.Server ----- tasks     dependencies, retries, cancellation
    datapath.py (gRPC)          /      |          \\ actors, groups, ledger
                                     Engine

Only the two entry points do I/O. User data is never unpickled here. It imports `raylet` or `cluster`, `engine`, `wire`.
"""
