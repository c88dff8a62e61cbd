"""A worker: the process that runs tasks, or one actor. It is also a client, so that its tasks can use the API.

    engine -> Run -> Runner -> Call (the user's code) -> Done -> engine
                               Capture (its prints)   -> Output -> client

`__main__` is the loop for the bundled raylet. It is launched by module name, and imports little, so it starts fast.
"""
