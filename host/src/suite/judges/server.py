"""Answers each line of JSON, a trial's outputs and its judges, with what the judges say.

Each judge runs in a process of its own, so that it can change nothing for another.
"""

import ast
import importlib
import json
import os
import pathlib
import shutil
import signal
import sys
import tempfile
from typing import Any, Callable

import yaml  # Loaded once, for every check that imports it.

SECONDS = 60
REASON_CHARS = 8000

Json = dict[str, Any]


def evaluate(formula: str, values: Json) -> float:
    """Assignments, and then the expression that is the reward."""
    *assignments, last = ast.parse(formula, "formula").body
    if not isinstance(last, ast.Expr):
        raise SyntaxError("it must end in an expression")
    functions = {it.__name__: it for it in (min, max, abs, round, sum, len)}
    names = {"__builtins__": {**functions, "mean": lambda numbers: sum(numbers) / len(numbers)}, **values}
    exec(compile(ast.Module(assignments, []), "formula", "exec"), names)
    return float(eval(compile(ast.Expression(last.value), "formula", "eval"), names))


def function_of(judge: Json) -> Callable[[Json], Any] | None:
    if "formula" in judge:
        return lambda _: evaluate(judge["formula"], judge["arguments"])
    if judge["module"]:
        function = getattr(importlib.import_module(judge["module"][0]), judge["module"][1])
        return lambda outputs: function(outputs=outputs, **judge["arguments"])
    if judge["check"] is None:
        return None
    # As a tree, since indenting the text would change its strings.
    tree, names = ast.parse("def check(outputs, arguments): pass"), {}
    tree.body[0].body = ast.parse(judge["check"], "check").body or tree.body[0].body
    exec(compile(tree, "check", "exec"), names)
    return lambda outputs: names["check"](outputs, judge["arguments"])


def is_about_the_case(condition: str) -> bool:
    """Whether it looks at nothing that an agent can change."""
    text = ast.unparse(ast.parse(condition.strip()))
    for key in ("annotations", "inputs"):
        text = text.replace(f"outputs['{key}']", "case").replace(f"outputs.get('{key}'", "case(0")
    return not any(isinstance(node, ast.Name) and node.id == "outputs" for node in ast.walk(ast.parse(text)))


def decide(judge: Json, outputs: Json | None) -> Json:
    condition, function = compile((judge["if"] or "True").strip(), "if", "eval"), function_of(judge)
    if outputs is None:
        return {}
    outputs = {**outputs, **outputs.get("steps", {}).get(judge["step"], {})}
    if not eval(condition, {"__builtins__": {}, "annotations": outputs["annotations"], "outputs": outputs}):
        return {"skipped": True, "exempt": is_about_the_case(judge["if"])}
    said = function(outputs) if function else None
    is_pair = isinstance(said, (tuple, list)) and len(said) == 2
    value, rationale = said if is_pair else (getattr(said, "value", said), getattr(said, "rationale", ""))
    value = value if value is None or isinstance(value, (bool, int, float)) else repr(value)[:200]
    return {"value": value, "rationale": str(rationale or "")[:REASON_CHARS]}


def apart(judge: Json, outputs: Json | None) -> Json:
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        os.setsid()
        signal.alarm(SECONDS)
        try:
            said = json.dumps(decide(judge, outputs), allow_nan=False, ensure_ascii=False)
        except BaseException as error:
            said = json.dumps({"error": f"{type(error).__name__}: {error}"[:REASON_CHARS]}, ensure_ascii=False)
        with open(writer, "w", errors="replace") as pipe:
            pipe.write(said + "\n")
        os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        said = pipe.readline()
    os.killpg(child, signal.SIGKILL)
    os.waitpid(child, 0)
    return json.loads(said) if said else {"error": f"it took over {SECONDS} s, or was killed"}


def answer(judges: list[Json], outputs: Json | None) -> Json:
    folder = pathlib.Path(tempfile.mkdtemp())
    if outputs is not None:
        outputs["case_dir"] = str(folder)
        outputs.update({key: str(folder / outputs[key]) for key in outputs if key.endswith("_file")})
        logs = {f"{name}.log": outputs.get(name) for name in ("stdout", "stderr")}
        for name, text in {**logs, **outputs["files"]}.items():
            if isinstance(text, str):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_text(text, newline="")
    said = {judge["name"]: apart(judge, outputs) for judge in judges}
    shutil.rmtree(folder, ignore_errors=True)
    return said


# What a judge prints or reads is not ours.
requests, replies, nowhere = open(os.dup(0)), open(os.dup(1), "w"), os.open(os.devnull, os.O_RDWR)
for stream in range(3):
    os.dup2(nowhere, stream)
sys.path.insert(0, os.getcwd())
for line in requests:
    print(json.dumps(answer(**json.loads(line))), file=replies, flush=True)
