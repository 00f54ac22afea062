"""A real S3 server, and stand-ins for LangSmith's Context Hub and sandboxes, all on loopback."""

import base64
import json
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
import threading
import uuid
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import httpx

from tests.support.services import free_port, program, wait_for


class S3Server:
    """SeaweedFS with one bucket. `options` are S3Store's, with static keys."""

    def __init__(self):
        weed = program("weed", "micromamba install -c conda-forge seaweedfs")
        self.folder = Path(tempfile.mkdtemp(prefix="benthic-s3-"))
        keys = {"accessKey": "test", "secretKey": "test-secret"}
        identity = {"name": "test", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        names = [
            f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
        ]
        free = set()
        while len(free) < len(names):
            free.add(free_port())
        ports = dict(zip(names, free, strict=True))
        self.process = subprocess.Popen(
            [
                *[weed, "server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-dir=."],
                *["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=64"],
                *["-master.peers=none", "-volume.minFreeSpace=0", "-volume.max=20"],
                *[f"-{part}.localSocket={self.folder}/{part}.sock" for part in ("filer", "s3")],
                *[f"-{name}={port}" for name, port in ports.items()],
            ],
            cwd=self.folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self.options = {
            "bucket": "test",
            "endpoint": f"http://127.0.0.1:{ports['s3.port']}",
            "region": "us-east-1",
            "access_key_id": keys["accessKey"],
            "secret_access_key": keys["secretKey"],
            "client_options": {"allow_http": True},
        }
        self.filer = f"http://127.0.0.1:{ports['filer.port']}"
        try:
            wait_for(self._ready, "the S3 server")
        except BaseException:
            self.close()
            raise

    def _ready(self):
        assert self.process.poll() is None, "the S3 server exited"
        try:
            with httpx.Client(trust_env=False) as http:
                http.get(self.options["endpoint"])
                return http.put(f"{self.filer}/buckets/test/ready", content=b"yes").is_success
        except httpx.TransportError:
            return False

    def close(self):
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.folder)


class HubServer(ThreadingHTTPServer):
    """The calls that `langsmith.Client` makes to pull and push one agent repository."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _HubHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock = threading.Lock()
        self.exists = False
        self.commits = []  # (hash, files)
        self.pulls = 0
        self.conflicts = 0
        self.refuse = None  # a status for every commit
        self.lose_answer = None  # called after the next commit, which is then answered with a 502
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def client(self):
        from langsmith import Client

        return Client(api_url=self.url, api_key="test", auto_batch_tracing=False)

    @property
    def files(self):
        return self.commits[-1][1] if self.commits else {}

    def commit(self, changes):
        self.exists = True
        files = {path: entry for path, entry in {**self.files, **changes}.items() if entry is not None}
        self.commits.append((secrets.token_hex(32), files))
        return self.commits[-1][0]

    def answer(self, method, url, body):
        if url.path == "/info":
            return 200, {}
        if url.path == "/settings":
            return 200, {"id": str(uuid.uuid4()), "display_name": "test", "created_at": "2026-01-01T00:00:00"}
        if url.path.endswith("/directories/commits"):
            parent = body.get("parent_commit")
            if self.refuse:
                return self.refuse, {"detail": "refused"}
            if parent and not self.commits[-1][0].startswith(parent):
                self.conflicts += 1
                return 409, {"detail": "parent commit is not the head"}
            made, meanwhile, self.lose_answer = self.commit(body["files"]), self.lose_answer, None
            if meanwhile:
                meanwhile()
                return 502, {"detail": "bad gateway"}
            return 200, {"commit": {"commit_hash": made}}
        if url.path.endswith("/directories"):
            self.pulls += 1
            wanted = parse_qs(url.query).get("commit", [""])[0]
            for commit_hash, files in reversed(self.commits):
                if commit_hash.startswith(wanted):
                    return 200, {"commit_id": str(uuid.uuid4()), "commit_hash": commit_hash, "files": files}
            return 404, {"detail": "not found"}
        self.exists |= method == "POST"
        return (200, {}) if self.exists else (404, {"detail": "not found"})

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def body(self):
        return self.rfile.read(int(self.headers.get("content-length", 0)))

    def reply(self, status, data):
        self.send_response(status)
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        pass


class _HubHandler(_Handler):
    def do_GET(self):
        body = json.loads(self.body() or "{}")
        with self.server.lock:
            status, answer = self.server.answer(self.command, urlsplit(self.path), body)
        self.reply(status, json.dumps(answer).encode())

    do_POST = do_GET


class LossyProxy(ThreadingHTTPServer):
    """Passes requests on to `target`. After the next PUT it calls `lose_answer`, and answers with a 503."""

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _ProxyHandler)
        self.url, self.target = f"http://127.0.0.1:{self.server_port}", urlsplit(target).netloc
        self.lose_answer = None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _ProxyHandler(_Handler):
    def do_GET(self):
        with closing(HTTPConnection(self.server.target)) as connection:
            connection.request(self.command, self.path, self.body(), dict(self.headers))
            answer = connection.getresponse()
            data = answer.read()
        if self.command == "PUT" and (meanwhile := self.server.lose_answer):
            self.server.lose_answer = None
            meanwhile()
            return self.reply(503, b"")
        self.send_response_only(answer.status)
        for name, value in answer.getheaders():
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        self.end_headers()
        return self.wfile.write(data)

    do_HEAD = do_PUT = do_GET


class SandboxServer(ThreadingHTTPServer):
    """The data plane of one LangSmith sandbox. It isolates nothing: commands run on this machine."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _SandboxHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commands = {}  # the process of each
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def sandbox(self):
        from langsmith import Client
        from langsmith.sandbox import Sandbox, Sandboxes

        client = Sandboxes(client=Client(api_url=self.url, api_key="test", auto_batch_tracing=False))
        return Sandbox.from_dict({"name": "test", "dataplane_url": self.url}, client, auto_delete=False)

    def close(self):
        self.shutdown()
        self.server_close()


class _SandboxHandler(_Handler):
    def do_POST(self):
        if self.path.endswith("/execute/stream/start"):
            return self.execute(json.loads(self.body()))
        if self.path.endswith("/execute/stream/kill"):
            os.killpg(self.server.commands[json.loads(self.body())["command_id"]], signal.SIGKILL)
        else:
            boundary = self.headers.get_boundary().encode()
            self.file().parent.mkdir(parents=True, exist_ok=True)
            self.file().write_bytes(self.body().partition(b"\r\n\r\n")[2].rpartition(b"\r\n--" + boundary)[0])
        return self.reply(200, b"{}")

    def do_GET(self):
        if self.file().is_dir():
            return self.reply(400, b'{"detail": "path is a directory"}')
        return self.reply(200, self.file().read_bytes()) if self.file().exists() else self.reply(404, b"{}")

    def file(self):
        return Path(parse_qs(urlsplit(self.path).query)["path"][0])

    def event(self, name, **data):
        self.wfile.write(f"event: {name}\ndata: {json.dumps(data)}\n\n".encode())

    def execute(self, asked):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen([asked["shell"], "-c", asked["command"]], start_new_session=True, **pipes)
        self.server.commands[asked["command_id"]] = process.pid
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.event("started", command_id=asked["command_id"], pid=process.pid)
        try:
            output = process.communicate(timeout=asked["timeout_seconds"])
            name, end = "exit", {"exit_code": process.returncode}
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            output = process.communicate()
            name, end = "error", {"error_type": "CommandTimeout", "error": "timed out"}
        for stream, data in zip(("stdout", "stderr"), output, strict=True):
            self.event(stream, data=base64.b64encode(data).decode(), offset=0)
        self.event(name, **end)
