"""A whole agent in one file: a model with a shell, which prints Cofferdam's own messages.

    cofferdam run "Fix the failing test" --agent cli --model gpt-5.5 --command "python3 cli-agent.py {model}"
"""

import json
import os
import subprocess
import sys
import urllib.request
from typing import Any

SHELL: dict[str, Any] = {"name": "bash", "parameters": {"type": "object", "properties": {"command": {"type": "string"}}}}


def say(kind: str, **fields: Any) -> None:
    print(json.dumps({"type": kind, **fields}), flush=True)


def ask(model: str, history: list[dict[str, Any]]) -> dict[str, Any]:
    body = {"model": model, "messages": history, "tools": [{"type": "function", "function": SHELL}]}
    headers = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "content-type": "application/json"}
    request = urllib.request.Request(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", json.dumps(body).encode(), headers)
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]


def main(model: str, prompt: str) -> None:
    say("init", model=model, tools=["Bash"])
    history: list[dict[str, Any]] = [{"role": "user", "content": prompt}]
    while True:
        reply = ask(model, history)
        history.append(reply)
        calls = [{"id": it["id"], "name": "Bash", "input": json.loads(it["function"]["arguments"])} for it in reply.get("tool_calls") or []]
        say("generation", text=reply["content"] or "", tool_calls=calls)
        if not calls:
            return say("result", success=True, text=reply["content"] or "")
        for call in calls:
            ran = subprocess.run(call["input"]["command"], shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
            say("tool_result", tool_use_id=call["id"], content=ran.stdout, is_error=ran.returncode != 0)
            history.append({"role": "tool", "tool_call_id": call["id"], "content": ran.stdout})


main(sys.argv[1], sys.stdin.read())
