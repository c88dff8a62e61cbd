"""What the panels' buttons do."""

from nbray.client import context
from nbray.exceptions import RayError
from nbray.state import live

_LONGEST_TEXT = 64_000


def perform(action: str, id: str, session: str) -> dict[str, str]:
    """The answer for the view: `text`, or `error`. It waits for the server."""
    client = context.client
    if client is None or client.info.session != session:  # the id may stand for something else in this session
        return {"error": "That belonged to an earlier connection."}
    text = ""
    try:
        match action:
            case "cancel":
                live.cancel_task(client, id)
            case "free":
                live.free_object(client, id)
            case "log" | "stack" | "restart":
                text = live.ask_worker(client, id, action)
            case _:
                return {"error": f"There is no action {action!r}."}
    except (ConnectionError, RayError, ValueError) as error:
        return {"error": str(error)}
    if len(text) > _LONGEST_TEXT:
        text = f"[only the end is shown: nbray.state.logs({id!r}) has more]\n{text[-_LONGEST_TEXT:]}"
    return {"text": text}
