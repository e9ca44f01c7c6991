#!/usr/bin/env python3
"""A client for the bridge protocol (docs/protocol.md), and a tour of it.

Usage: python3 examples/protocol_client.py BRIDGE_COMMAND...
The command is a bridge binary, or `docker run -i --rm IMAGE`.
"""

import asyncio
import base64
import json
import sys
import uuid
from asyncio.subprocess import PIPE, Process
from collections import defaultdict
from typing import Any

Frame = dict[str, Any]
MAX_FRAME, WINDOW, PIECE = 4 << 20, 1 << 20, 64 << 10


def check(condition: bool, problem: str) -> None:
    if not condition:
        raise RuntimeError(problem)


class Client:
    """Drives one bridge. It trusts that bridge and keeps all it sends, which a real host must not."""

    def __init__(self, bridge: Process) -> None:
        assert bridge.stdin and bridge.stdout
        self.stdin, self.stdout = bridge.stdin, bridge.stdout
        self.last_id = 0
        # Frames arrive in any order, so each waits under its id and channel, or "reply".
        self.inbox: dict[tuple[int | None, str], asyncio.Queue[Frame]] = defaultdict(asyncio.Queue)

    async def pump(self) -> None:
        """Sorts frames until `bye`. It runs beside everything else, so writing never stops reading."""
        while line := await self.stdout.readline():
            if not line.strip():
                continue
            frame = json.loads(line)
            kind, id = frame["type"], frame.get("id")
            check(kind != "error" or id is not None, repr(frame))
            if kind == "bye":
                return
            if kind in ("data", "end", "credit", "close"):
                self.inbox[id, frame["channel"]].put_nowait(frame)
            elif kind in ("error", "spawn_failed"):
                # No credit or `end` need follow, so wake whoever waits for one.
                for box in ("reply", "in", "out", "err"):
                    self.inbox[id, box].put_nowait(frame)
            elif kind in ("hello", "started", "exit", "done", "listening", "connected", "report"):
                self.inbox[id, "reply"].put_nowait(frame)
        raise RuntimeError("the bridge ended without `bye`")

    def send(self, kind: str, **fields: Any) -> None:
        self.stdin.write(json.dumps({"type": kind, **fields}).encode() + b"\n")

    def request(self, kind: str, **fields: Any) -> int:
        self.last_id += 1
        self.send(kind, id=self.last_id, **fields)
        return self.last_id

    async def expect(self, id: int | None, *kinds: str, box: str = "reply") -> Frame:
        frame = await self.inbox[id, box].get()
        check(frame["type"] in kinds, f"expected {' or '.join(kinds)}, got {frame!r}")
        return frame

    async def write(self, id: int, data: bytes) -> None:
        """Sends the whole of `in`, pausing whenever the window is used up."""
        window = WINDOW
        for start in range(0, len(data), PIECE):
            piece = data[start : start + PIECE]
            while window < len(piece):
                frame = await self.expect(id, "credit", "close", box="in")
                if frame["type"] == "close":
                    return
                window += frame["bytes"]
            window -= len(piece)
            self.send("data", id=id, channel="in", base64=base64.b64encode(piece).decode())
        self.send("end", id=id, channel="in")

    async def read_piece(self, id: int, channel: str = "out") -> bytes | None:
        """Returns the next bytes of a channel, or None at its end."""
        frame = await self.expect(id, "data", "end", box=channel)
        if frame["type"] == "end":
            check(not frame.get("aborted"), f"`{channel}` was cut short")
            return None
        piece: bytes = frame["text"].encode() if "text" in frame else base64.b64decode(frame["base64"])
        self.send("credit", id=id, channel=channel, bytes=len(piece))
        return piece

    async def read(self, id: int, channel: str = "out") -> bytes:
        data = bytearray()
        while (piece := await self.read_piece(id, channel)) is not None:
            data += piece
        return bytes(data)

    async def fetch(self, kind: str, path: str) -> bytes:
        id = self.request(kind, path=path)
        data = await self.read(id)
        await self.expect(id, "done")
        return data

    async def run(self, *argv: str, stdin: bytes = b"") -> tuple[int, bytes]:
        """Runs a process that must succeed. Returns its exit code and stdout."""
        id = self.request("spawn", argv=argv)
        await self.expect(id, "started")

        async def finish() -> Frame:
            status = await self.expect(id, "exit")
            # A background child could hold the pipes open for ever.
            await self.expect(self.request("signal", process=id, signal="KILL", tree=True), "done")
            return status

        # All at once: a process whose output is not read stops reading its input.
        jobs = self.write(id, stdin), self.read(id), self.read(id, "err"), finish()
        _, out, err, status = await asyncio.gather(*jobs)
        check(status.get("code") == 0, f"{argv[0]} failed: {status!r} {err!r}")
        return status["code"], out


async def tour(client: Client) -> None:
    client.send("hello", versions=[1])
    hello = await client.expect(None, "hello")
    missing = {"process", "file", "tree", "tunnel", "inspect"} - set(hello["capabilities"])
    check(not missing, f"the bridge lacks {sorted(missing)}")
    print(f"hello: version {hello['version']}")

    code, out = await client.run("tr", "a-z", "A-Z", stdin=b"hello\n")
    check(out == b"HELLO\n", f"tr wrote {out!r}")
    print(f"process: {out.decode()!r}, exit {code}")

    # Three windows' worth, so that both sides have to wait for credit.
    blob = bytes(range(256)) * (3 * WINDOW // 256)
    code, out = await client.run("cat", stdin=blob)
    check(out == blob, "cat changed the bytes")
    print(f"flow control: {len(out)} bytes came back, exit {code}")

    failure = await client.expect(client.request("spawn", argv=["/no/such/program"]), "spawn_failed")
    print(f"could not start: {failure['reason']!r}")

    directory, note = f"/tmp/cofferdam-{uuid.uuid4().hex}", b"keep dry\n"
    id = client.request("write_file", path=f"{directory}/note.txt")
    await client.write(id, note)
    await client.expect(id, "done")
    out = await client.fetch("read_file", f"{directory}/note.txt")
    check(out == note, f"the file holds {out!r}")
    print(f"file: {out.decode()!r}")

    entries = map(json.loads, (await client.fetch("list_tree", directory)).splitlines())
    print(f"list: {[(entry['path']['text'], entry['kind'], entry['size']) for entry in entries]}")

    code, _ = await client.run("rm", "-r", directory)
    gone = await client.expect(client.request("list_tree", path=directory), "error")
    print(f"remove: exit {code}, then {gone['code']!r}")

    id = client.request("spawn", argv=["sh", "-c", "sleep 600 & sleep 600 & echo ready; wait"])
    await client.expect(id, "started")
    await client.read_piece(id)
    await client.expect(client.request("signal", process=id, signal="KILL", tree=True), "done")
    status = await client.expect(id, "exit")
    # The children hold stdout too, so its end shows that they are gone.
    await client.read(id)
    print(f"kill tree: signal {status['signal']}")

    listener = client.request("listen", port=0)
    port = (await client.expect(listener, "listening"))["port"]
    server, caller = client.request("accept", listener=listener), client.request("connect", port=port)
    await asyncio.gather(client.expect(server, "connected"), client.expect(caller, "connected"))
    client.send("unlisten", listener=listener)
    await asyncio.gather(client.write(caller, b"ping"), client.write(server, b"pong"))
    there, back = await client.read(server), await client.read(caller)
    check((there, back) == (b"ping", b"pong"), f"the tunnel carried {there!r} and {back!r}")
    print(f"tunnel: {there.decode()!r} there, {back.decode()!r} back")

    report = await client.expect(client.request("inspect"), "report")
    user = "root" if report["uid"] == 0 else "not root"
    print(f"inspect: {user}, {len(report['linux_capabilities'])} capabilities")
    client.send("shutdown")


async def main(command: list[str]) -> None:
    bridge = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, limit=MAX_FRAME)
    client = Client(bridge)
    try:
        await asyncio.wait_for(asyncio.gather(client.pump(), tour(client)), 120)
    finally:
        # This ends the bridge and its processes, even after a failure.
        client.stdin.close()
        code = await asyncio.wait_for(bridge.wait(), 30)
    check(code == 0, f"the bridge exited with {code}")
    print(f"shutdown: exit {code}")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    asyncio.run(main(sys.argv[1:]))
