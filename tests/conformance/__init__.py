"""One suite for every link and engine: `pytest tests/conformance -k "local or grpc"`, or `-k on_ray`.

With `--real-ray` the same tests run on Ray itself, except those marked `nbray_only`.
"""
