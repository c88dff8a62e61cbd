"""The Ray actor that stands for the server on one node. It reads nothing that it passes on."""

import asyncio
import os
import shutil
from contextlib import suppress
from itertools import count
from pickle import PickleBuffer
from typing import Any

from nbray.cluster import events
from nbray.cluster.events import READ_SIZE
from nbray.cluster.folders import private_folder
from nbray.cluster.process import Process
from nbray.engine.vitals import Answer
from nbray.wire import framing
from nbray.wire.messages import Question
from nbray.wire.records import TICKET, ObjectId

_TICKET_PAUSE = 0.02


class Agent:
    def __init__(self) -> None:
        self._keeper = private_folder()
        self._folder = self._keeper.__enter__()
        self._listener: asyncio.Task[asyncio.Server] | None = None
        self._processes: dict[int, Process] = {}
        self._events: list[events.Event] = []
        self._stirred = asyncio.Event()
        self._taken = 0, b""
        self._deframer = framing.Deframer[events.Command](events.Command)
        self._posted = 0
        self._questions: dict[int, asyncio.Future[Any]] = {}
        self._numbers = count()
        self._offers: dict[ObjectId, list[tuple[int, Any]]] = {}

    # For the server, which has one `take` and one `post` under way at a time. It numbers them, since Ray repeats a
    # call after a fault in the network.

    async def take(self, number: int) -> bytes:
        if number > self._taken[0]:
            await self._stirred.wait()
        if number > self._taken[0]:
            self._stirred.clear()
            self._taken, self._events = (number, b"".join(framing.frames(self._events))), []
        return self._taken[1]

    async def post(self, number: int, data: bytes) -> None:
        if number > self._posted:
            self._posted = number
            self._obey(data)

    async def answer(self, question: int, value: object) -> None:
        if asked := self._questions.pop(question, None):
            asked.set_result(value)

    def _obey(self, data: bytes) -> None:
        for command in self._deframer.feed(data):
            if isinstance(command, events.Clear):
                asyncio.get_running_loop().run_in_executor(None, shutil.rmtree, self._folder / command.session, True)
            elif process := self._processes.get(command.pid):
                with suppress(OSError, RuntimeError):  # it has died or been dismissed, and its Gone will follow
                    self._command(process, command)

    def _command(self, process: Process, command: events.Write | events.Dismiss | events.Signal) -> None:
        match command:
            case events.Write(_, line, frames):
                process.lines[line][1].write(frames)
            case events.Signal(pid, number):
                os.kill(pid, number)
            case events.Dismiss(_, grace):
                if process.deadline is not None:
                    process.deadline.cancel()
                process.deadline = asyncio.get_running_loop().call_later(grace, process.kill)
                process.lines["feed"][1].write_eof()

    async def claim(self, blob: ObjectId, question: int) -> list[tuple[int, PickleBuffer]]:
        """An object dies with the process that made its ref, and a result belongs to the caller. It stays here."""
        await self.answer(question, None)
        return [(offset, PickleBuffer(data)) for offset, data in self._offers[blob]]

    async def peek(self, pid: int, question: Question) -> Answer:
        process = self._processes.get(pid)
        return Answer() if process is None else await process.peek(question)

    # For the workers.

    async def folder(self) -> str:
        if self._listener is None:
            listening = asyncio.start_unix_server(self._accept, self._folder / "socket", limit=READ_SIZE)
            self._listener = asyncio.create_task(listening)
        await self._listener
        return str(self._folder)

    async def ask(self, pid: int, topic: str, *arguments: Any) -> Any:
        """The server's answer. `nbray.cluster.fleet` has the topics."""
        number = next(self._numbers)
        answer = self._questions[number] = asyncio.get_running_loop().create_future()
        self._emit(events.Asked(pid, number, topic, arguments))
        return await answer

    async def offer(self, pid: int, blob: ObjectId, checksum: int, pieces: list[tuple[int, Any]]) -> None:
        self._offers[blob] = pieces
        try:
            await self.ask(pid, "adopt", blob, checksum)
        finally:
            del self._offers[blob]

    async def park(self, pid: int, key: int) -> None:
        """Something for a worker to wait for inside Ray, until `unpark`. The two may come in either order."""
        if process := self._processes.get(pid):
            await process.parked[key].wait()
            del process.parked[key]

    async def unpark(self, pid: int, key: int) -> None:
        if process := self._processes.get(pid):
            process.parked[key].set()

    def _emit(self, event: events.Event) -> None:
        self._events.append(event)
        self._stirred.set()

    async def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        greeting = await reader.readline()
        if greeting == events.SERVER_GREETING:
            await self._serve(reader, writer)
        elif len(words := greeting.decode().split()) == 3:
            await self._join(words[0], int(words[1]), words[2], reader, writer)
        else:
            writer.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """In place of the server's calls of `take` and `post`."""

        async def report() -> None:
            for number in count(1):
                writer.write(await self.take(number))

        reporting = asyncio.create_task(report())
        with suppress(ConnectionError):
            while data := await reader.read(READ_SIZE):
                self._obey(data)
        reporting.cancel()

    async def _join(
        self, line: str, pid: int, session: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        process = self._processes[pid] = self._processes.get(pid) or Process(pid, self._folder)
        process.lines[line] = reader, writer
        if len(process.lines) == 2:
            self._emit(events.Joined(pid, session))
            await self._follow(process)

    async def _follow(self, process: Process) -> None:
        tickets = asyncio.create_task(self._follow_tickets(process))
        with suppress(ConnectionError):
            while frames := await process.lines["link"][0].read(READ_SIZE):
                self._emit(events.Said(process.pid, frames))
        code = await process.exit.code()
        process.kill()  # its children, or itself if its code has closed the socket
        await tickets
        del self._processes[process.pid]
        if process.deadline is not None:
            process.deadline.cancel()
        for event in process.parked.values():
            event.set()
        for _, writer in process.lines.values():
            writer.close()
        self._emit(events.Gone(process.pid, process.remains(code)))

    async def _follow_tickets(self, process: Process) -> None:
        """Looks only now and then, so that a flood of tasks costs the agent nothing."""
        reader, writer = process.lines["feed"]
        transport: Any = writer.transport
        with suppress(ConnectionError):
            while tickets := await reader.read(READ_SIZE):
                self._emit(events.Began(process.pid, *TICKET.unpack(tickets[-TICKET.size :])))
                transport.pause_reading()
                await asyncio.sleep(_TICKET_PAUSE)
                transport.resume_reading()
