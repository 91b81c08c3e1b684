"""Just enough of a W&B server, on loopback, for `wandb sweep`, `wandb agent` and a run."""

import gzip
import json
import re
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

PROJECT = {"id": "1", "name": "project", "entity": {"id": "1", "name": "me"}}


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.sweep, self.points, self.requests = None, [], []
        self.runs = defaultdict(lambda: SimpleNamespace(config={}, summary={}, history=[], tags=[], exit_code=None))
        self.uploads = {}

    def environment(self, home):
        """Keeps the client away from the user's own login, and from every other address."""
        return {
            **dict.fromkeys(("WANDB_BASE_URL", "WANDB__STATS_COREWEAVE_METADATA_BASE_URL"), self.url),
            **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), self.url),
            **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1"),
            **dict.fromkeys(("WANDB__DISABLE_STATS", "WANDB__DISABLE_META", "WANDB__DISABLE_MACHINE_INFO"), "true"),
            **dict.fromkeys(("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"), str(home)),
            "NETRC": str(home / "netrc"),
            "WANDB_ERROR_REPORTING": "false",
            "WANDB_API_KEY": "0" * 40,
        }

    def graphql(self, operation, given):
        if operation == "UpsertSweep":
            self.sweep = given["config"]
            return {"upsertSweep": {"sweep": {"name": "sweep", "project": PROJECT}, "configValidationWarnings": []}}
        if operation == "SweepWithRuns":
            return {"project": {"sweep": {"config": self.sweep, "runs": {"edges": []}}}}
        if operation == "CreateAgent":
            return {"createAgent": {"agent": {"id": "agent"}}}
        if operation == "Heartbeat":
            commands = []
            if self.points and not json.loads(given["runState"]):
                args = {name: {"value": value} for name, value in self.points.pop(0).items()}
                commands = [{"type": "run", "run_id": f"trial{len(self.runs)}", "program": "", "args": args}]
            return {"agentHeartbeat": {"commands": json.dumps(commands)}}
        if operation == "UpsertBucket":
            name = given.get("name") or given["id"]
            run = self.runs[name]
            run.config |= {key: entry["value"] for key, entry in json.loads(given.get("config") or "{}").items()}
            run.tags, run.project = given.get("tags") or run.tags, given.get("project")
            return {"upsertBucket": {"bucket": {"id": name, "name": name, "displayName": name, "project": PROJECT}}}
        if operation == "CreateRunFiles":
            files = [{"name": name, "uploadUrl": f"{self.url}/upload/{name}"} for name in given["files"]]
            return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": files}}
        return {"viewer": {"id": "1", "entity": "me", "username": "me", "flags": "{}", "teams": {"edges": []}}}

    def stream(self, run, content):
        for name, file in content.get("files", {}).items():
            if name == "wandb-history.jsonl":
                run.history += map(json.loads, file["content"])
            elif name == "wandb-summary.json":
                run.summary = json.loads(file["content"][-1])
        run.exit_code = content.get("exitcode", run.exit_code)
        return {}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
        answer = {}
        if self.path == "/graphql":
            request = json.loads(body)
            operation = re.search(r"(?:query|mutation)\s*(\w*)", request["query"])[1]
            answer = {"data": self.server.graphql(operation, request.get("variables"))}
        elif self.path.endswith("/file_stream"):
            answer = self.server.stream(self.server.runs[self.path.split("/")[-2]], json.loads(body))
        elif self.path.startswith("/upload/"):
            self.server.uploads[self.path.removeprefix("/upload/")] = body
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_PUT = do_POST

    def log_message(self, *_):
        self.server.requests.append(self.path)
