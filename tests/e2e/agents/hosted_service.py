"""Stands in for OpenAI's skills, containers and hosted shell, until its stdin closes.

Its model unpacks the upload as it is told to, and then runs the commands in argv[1] in a folder that
plays /mnt/data. It renames uploads and pages its lists, as the real one does. Each request is a line
of ../requests, and its address is in ../url. The model "cut" breaks its stream off.
"""
import email, hashlib, http.server, itertools, json, pathlib, subprocess, sys, threading, urllib.parse

numbers, skills, containers, here = itertools.count(), {}, {}, pathlib.Path("..").resolve()

def files(container):
    root, uploads = containers[container]["root"], containers[container]["uploads"]
    found = sorted(str(path.relative_to(root)) for path in root.rglob("*") if path.is_file() and not path.is_symlink())
    return [{"id": "cfile_" + hashlib.md5(name.encode()).hexdigest(), "object": "container.file", "container_id": container, "created_at": 1,
             "path": f"/mnt/data/{name}", "bytes": (root / name).stat().st_size, "source": "user" if name in uploads else "assistant"} for name in found]

class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, body, status=200, kind="application/json"):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def serve(self):
        url = urllib.parse.urlparse(self.path)
        raw, kind = self.rfile.read(int(self.headers.get("content-length", 0))), self.headers.get("content-type", "")
        body = json.loads(raw) if "json" in kind and raw else {}
        parts = email.message_from_bytes(f"content-type: {kind}\n\n".encode() + raw).get_payload() if "multipart" in kind else []
        parts = {part.get_filename(): part.get_payload(decode=True) for part in parts}
        with open(here / "requests", "a") as log:
            print(self.command, url.path, json.dumps(body or list(parts)), file=log)
        if "wrong" in self.headers["authorization"]:
            return self.reply({"error": {"message": f"Incorrect API key: {self.headers['authorization']}"}}, 401)
        match self.command, url.path.split("/")[2:]:
            case "POST", ["skills"]:
                assert len({name.split("/")[0] for name in parts}) == 1 and sum(name.endswith("/SKILL.md") for name in parts) == 1
                id = f"skill_{next(numbers)}"
                skills[id] = b"".join(parts.values()), {"id": id, "object": "skill", "name": "n", "description": "d", "created_at": 1, "default_version": "1", "latest_version": "1"}
                self.reply(skills[id][1])
            case "GET", ["skills", id] if id in skills:
                self.reply(skills[id][1])
            case "DELETE", ["skills", id] if skills.pop(id, None):
                self.reply({"id": id, "object": "skill.deleted", "deleted": True})
            case "POST", ["containers"]:
                id = f"cntr_{next(numbers)}"
                containers[id] = {"root": here / id, "uploads": [], "skills": b"".join(skills[it["skill_id"]][0] for it in body.get("skills", []))}
                containers[id]["root"].mkdir()
                self.reply({"id": id, "object": "container", "name": body["name"], "status": "running", "created_at": 1})
            case "POST", ["containers", id, "files"]:
                [(name, content)] = parts.items()
                containers[id]["uploads"].append(name := f"{next(numbers):032x}-{name}")
                (containers[id]["root"] / name).write_bytes(content)
                self.reply(next(it for it in files(id) if it["path"].endswith(name)))
            case "GET", ["containers", id, "files"]:
                found, after = files(id), urllib.parse.parse_qs(url.query).get("after")
                rest = found[[it["id"] for it in found].index(after[0]) + 1:] if after else found
                page = rest[:3]
                self.reply({"object": "list", "data": page, "first_id": page and page[0]["id"], "last_id": page and page[-1]["id"], "has_more": len(rest) > 3})
            case "GET", ["containers", id, "files", file, "content"] if file != "cfile_" + hashlib.md5(b"a.lost").hexdigest():
                [path] = [it["path"] for it in files(id) if it["id"] == file]
                self.reply((containers[id]["root"] / path.removeprefix("/mnt/data/")).read_bytes(), kind="application/octet-stream")
            case "DELETE", ["containers", id] if containers.pop(id, None):
                self.reply({"id": id, "object": "container.deleted", "deleted": True})
            case "POST", ["responses"]:
                self.respond(body)
            case _:
                self.reply({"error": {"message": "Not found."}}, 404)

    do_GET = do_POST = do_DELETE = serve

    def respond(self, body):
        container, output, order = containers[body["tools"][0]["environment"]["container_id"]], [], itertools.count()
        response = {"id": "resp_1", "object": "response", "created_at": 1, "model": body["model"], "status": "in_progress", "output": output,
                    "parallel_tool_calls": True, "tool_choice": "auto", "tools": body["tools"]}
        def say(kind, **fields):
            self.wfile.write(f"event: {kind}\ndata: {json.dumps({'type': kind, 'sequence_number': next(order), **fields})}\n\n".encode())
        def add(kind, **fields):
            output.append({"type": kind, "id": f"item_{len(output)}", "status": "completed", **fields})
            say("response.output_item.done", output_index=len(output) - 1, item=output[-1])
        def run(command):
            return subprocess.run(command.replace("/mnt/data", str(container["root"])), shell=True, cwd=container["root"], capture_output=True, text=True)

        self.reply(b"", kind="text/event-stream")
        say("response.created", response=response)
        if body["model"] == "cut":
            return
        assert run(body["input"][0]["content"].partition("there: ")[2]).returncode == 0
        for number, command in enumerate(json.loads(sys.argv[1])):
            add("shell_call", call_id=f"c{number}", action={"commands": [command]})
            if command.startswith("tail -f"):
                return self.rfile.read()
            ran = run(command)
            add("shell_call_output", call_id=f"c{number}", output=[{"stdout": ran.stdout, "stderr": ran.stderr, "outcome": {"type": "exit", "exit_code": ran.returncode}}])
        is_skilled = b"SKILL-TEXT" in container["skills"] and "some arguments" in body["input"][-1]["content"]
        add("message", role="assistant", content=[{"type": "output_text", "text": "Skilled." if is_skilled else "Done.", "annotations": []}])
        usage = {"input_tokens": 100, "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0}, "output_tokens": 20, "output_tokens_details": {"reasoning_tokens": 0}, "total_tokens": 120}
        say("response.completed", response={**response, "status": "completed", "usage": usage})

server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
(here / "url").write_text(f"http://127.0.0.1:{server.server_port}")
print("ready", flush=True)
sys.stdin.read()
