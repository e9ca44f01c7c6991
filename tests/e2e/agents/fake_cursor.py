#!/usr/bin/env python3
"""Stands in for cursor-agent: runs the commands in $COMMANDS, and prints the events that its manual describes."""
import json, os, subprocess, sys

def say(kind, **fields):
    print(json.dumps({"type": kind, "session_id": "s1", **fields}), flush=True)

prompt = sys.stdin.read()
if os.environ["CURSOR_API_KEY"].startswith("wrong"):
    sys.exit("Error: Authentication required.")
say("system", subtype="init", model="Composer")
say("user", message={"role": "user", "content": [{"type": "text", "text": prompt}]})
say("thinking", subtype="delta")
for number, command in enumerate(json.loads(os.environ["COMMANDS"])):
    call = {"args": {"command": command}}
    say("tool_call", subtype="started", call_id=f"c\n{number}", tool_call={"startedAtMs": 1, "shellToolCall": call})
    ran = subprocess.run(command, shell=True, capture_output=True, text=True, env={**os.environ, "ARGV": " ".join(sys.argv[1:]), "PROMPT": prompt})
    call["result"] = {"failure" if ran.returncode else "success": {"exitCode": ran.returncode, "stdout": ran.stdout, "stderr": ran.stderr}}
    say("tool_call", subtype="completed", call_id=f"c\n{number}", tool_call={"shellToolCall": call})
last = "Skilled." if "SKILL-TEXT" in prompt and "some arguments" in prompt else "Done."
for text in "Finishing.", last:
    say("assistant", message={"role": "assistant", "content": [{"type": "text", "text": text}]})
say("result", subtype="success", is_error=False, result="Finishing." + last, usage={"inputTokens": 9, "outputTokens": 2})
