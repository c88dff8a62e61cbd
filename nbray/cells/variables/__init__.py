"""One namespace in several places: keeps the kernel's variables and the remote shells' in step.

This package does no I/O. `KernelVariables` and `ShellVariables` make and take picklable messages, which the caller
carries through nbray (they hold `PickleBuffer`s and ObjectRefs). It also carries `_` and `Out`, ambient state, the
user's modules, pyplot's open figures, and the source lines of functions that travel. IPython's own settings
(`%xmode`, `%precision`, `%config`, `%matplotlib`), the working directory and all output are the caller's.

A remote cell, in one round trip:

    kernel                                          shell
    for job in variables.awaited(source): ...       # wait for these jobs and `receive` them
    ticket = variables.send("main", source)
                        --- ticket.request -->      variables.begin(request, ask)
                                                    run the cell, and its post_execute hooks
    variables.serve("main", question)  <-- ask -->  a stand-in is used
                        <------ report -------      report = variables.finish(result)
    outcome = variables.receive(ticket, report)
    variables.remember(outcome.result)

Every ticket ends in exactly one of `receive`, `abandon` or `lose`, and one shell's tickets end in the order in which
they were made. A local cell is wrapped in `awaited`, `before_local_cell` and `after_local_cell`.
"""

from nbray.cells.variables.inheritance import Heirloom
from nbray.cells.variables.interface import Ask, Outcome, Row, Transport, VariableError
from nbray.cells.variables.kernel import KernelVariables
from nbray.cells.variables.shell import ShellVariables
from nbray.cells.variables.tickets import Ticket

__all__ = [
    "Ask",
    "Heirloom",
    "KernelVariables",
    "Outcome",
    "Row",
    "ShellVariables",
    "Ticket",
    "Transport",
    "VariableError",
]
