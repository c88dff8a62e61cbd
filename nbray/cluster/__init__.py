"""The Ray engine: runs a server's work on a Ray cluster.

Ray places tasks and actors, and holds and moves large objects. This package is the only part of the server that
imports Ray, and it does so late, because Ray reads its settings from the environment when it is imported.
"""
