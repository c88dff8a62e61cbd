"""A link with a round trip of 50 ms: `python -m benchmarks.delay PORT` prints the port that leads there."""

import signal
import sys

from tests.network.proxy import Proxy

if __name__ == "__main__":
    with Proxy(int(sys.argv[1]), delay=0.05) as proxy:
        print(proxy.port, flush=True)
        signal.pause()
