"""The same checked workloads on nbray and its peers. Run `python -m benchmarks --help`."""
