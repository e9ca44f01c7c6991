"""Calls the server at argv[1]: through the gateway and its proxy if the sandbox has a proxy, else straight."""

import json
import os
import statistics
import sys
import time
from http.client import HTTPConnection

server: str = sys.argv[1]
proxy: str = os.environ.get("https_proxy", "").removeprefix("http://")


def first_byte_ms() -> float:
    line: str = 'fn main() { println!("a line of what a tool printed"); }\n'
    turns: list[dict[str, object]] = [
        {"role": role, "content": [{"type": "text", "text": line * 16}]} for role in ["user", "assistant"] * 50
    ]
    body: bytes = json.dumps({"model": "claude-sonnet-4-6", "max_tokens": 99, "stream": True, "messages": turns}).encode()
    assert len(body) >= 100_000
    connection = HTTPConnection(os.environ["ANTHROPIC_BASE_URL"].removeprefix("http://") if proxy else server)
    times: list[float] = []
    for _ in range(301):
        began: float = time.perf_counter()
        connection.request("POST", "/v1/messages", body, {"x-api-key": os.environ["ANTHROPIC_API_KEY"]})
        response = connection.getresponse()
        response.read(1)
        times.append(time.perf_counter() - began)
        assert response.status == 200 and b"message_stop" in response.read()
    return statistics.median(times) * 1000


def download_mb_per_s() -> float:
    connection = HTTPConnection(proxy or server)
    if proxy:
        connection.set_tunnel(server)
    began: float = time.perf_counter()
    connection.request("GET", "/")
    response, buffer = connection.getresponse(), bytearray(1 << 20)
    size: int = sum(iter(lambda: response.readinto(buffer), 0))
    assert response.status == 200 and size == int(response.headers["content-length"])
    return size / 1e6 / (time.perf_counter() - began)


print(json.dumps([first_byte_ms(), download_mb_per_s()]))
