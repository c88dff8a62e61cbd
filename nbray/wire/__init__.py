"""What the client side and the server side share: messages, framing, replay, serialization and chunks.

Nothing here opens a socket or starts a thread. It imports only `nbray.exceptions`.
"""
