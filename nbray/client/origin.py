"""How to give another machine the nbray that this one has."""

import json
import shlex
import sys
from importlib import metadata
from urllib.parse import urlsplit
from urllib.request import url2pathname

from nbray.wire.version import VERSION


def install_command(ssh: list[str], python: str) -> str:
    """From where this copy came (PEP 610), since an index may have nothing, or something else, under its name."""

    def there(*words: str) -> str:
        return shlex.join([*ssh, shlex.join(words)])

    recorded = next((found.read_text("direct_url.json") for found in metadata.distributions(name="nbray")), None)
    origin = json.loads(recorded or "{}")
    url, vcs = origin.get("url", ""), origin.get("vcs_info")
    source = f"{vcs['vcs']}+{url}@{vcs['commit_id']}" if vcs else url or f"nbray=={VERSION}"
    if not url.startswith("file:"):
        return there(python, "-m", "pip", "install", source)
    wheel = f"nbray-{VERSION}-py3-none-any.whl"
    local = source if vcs else url2pathname(urlsplit(url).path)
    build = shlex.join([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", local])
    return f"{build} && {there('tee', wheel)} <{wheel} >/dev/null && {there(python, '-m', 'pip', 'install', wheel)}"
