"""Prints 10,000 messages: 5,000 turns, each with a tool's result of 1 KB."""
import http.client, json, os, subprocess, sys, urllib.parse

works = sys.stdin.read() == "work"
model = http.client.HTTPConnection(urllib.parse.urlparse(os.environ["ANTHROPIC_BASE_URL"]).netloc)
command = "head -c 1000 /usr/lib/python3*/os.py"
output = subprocess.getoutput(command)
for turn in range(5000):
    if works:
        body = json.dumps({"model": "claude-sonnet-4-6", "max_tokens": 100, "messages": [{"role": "user", "content": output}]})
        model.request("POST", "/v1/messages", body, {"x-api-key": os.environ["ANTHROPIC_API_KEY"]})
        model.getresponse().read()
    call = {"id": f"call_{turn}", "name": "Bash", "input": {"command": command}}
    print(json.dumps({"type": "generation", "text": "I will read that file.", "tool_calls": [call]}), flush=works)
    output = subprocess.getoutput(command) if works else output
    print(json.dumps({"type": "tool_result", "tool_use_id": call["id"], "content": output}), flush=works)
