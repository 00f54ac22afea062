"""Finding and starting the real services that tests run against."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / ".tools"


def missing(what, install):
    """Skip for want of a service. In CI that is a failure."""
    message = f"{what} is not installed: {install}"
    if os.environ.get("BENTHIC_REQUIRE_SERVICES"):
        pytest.fail(message, pytrace=False)
    pytest.skip(message)


def program(name, install):
    """The path of a program on PATH, or of one that `.ci/install` put under `.tools`."""
    folders = [*TOOLS.glob("*/bin"), *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)]
    folders.append(Path("/usr/sbin"))
    found = shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]]))
    return found or missing(name, install)


def free_port():
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        return sock.getsockname()[1]


def wait_for(condition, what, seconds=90):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return value


def listening(port):
    with socket.socket() as sock:
        return sock.connect_ex(("127.0.0.1", port)) == 0


class Postgres:
    """A throwaway server on loopback."""

    def __init__(self):
        self.bin = Path(program("initdb", "apt-get install postgresql")).resolve().parent
        self.folder = tempfile.mkdtemp(prefix="benthic-pg-")
        self.port = free_port()
        self.user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
        if self.user:
            shutil.chown(self.folder, self.user)
        self._run("initdb", "-A", "trust", "-U", "postgres", "-E", "UTF8", "--no-locale", "--no-sync")
        self.start()

    def _run(self, name, *args):
        command = [self.bin / name, "-D", self.folder, *args]
        subprocess.run(command, user=self.user, cwd=self.folder, check=True, capture_output=True)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k {self.folder} -c max_connections=300"
        self._run("pg_ctl", "-w", "-l", f"{self.folder}/log", "-o", options, "start")

    def stop(self, mode="fast"):
        self._run("pg_ctl", "-w", "-m", mode, "stop")

    def close(self):
        self.stop("immediate")
        shutil.rmtree(self.folder)

    def new_database(self):
        """The URL of a new, empty database."""
        import psycopg

        name, server = f"db_{uuid.uuid4().hex}", f"postgresql://postgres@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"


class PgBouncer:
    """A pooler in transaction mode on loopback, in front of every database of a `Postgres`."""

    def __init__(self, postgres, size=6):
        self.port, self.server_port, self.size = free_port(), postgres.port, size
        folder = Path(postgres.folder)
        users, settings = folder / "pgbouncer-users", folder / f"pgbouncer-{self.port}.ini"
        users.write_text('"postgres" ""\n')
        lines = [
            "[databases]",
            f"* = host=127.0.0.1 port={postgres.port}",
            "[pgbouncer]",
            "listen_addr = 127.0.0.1",
            f"listen_port = {self.port}",
            "unix_socket_dir =",
            "auth_type = trust",
            f"auth_file = {users}",
            "pool_mode = transaction",
            f"default_pool_size = {size}",
            "max_client_conn = 500",
            "server_round_robin = 1",  # so that a client seldom gets the same session twice
        ]
        settings.write_text("\n".join(lines) + "\n")
        for path in (users, settings):
            path.chmod(0o644)
        command = [program("pgbouncer", "apt-get install pgbouncer"), "--quiet", settings]
        self.process = subprocess.Popen(command, user=postgres.user, cwd=folder)
        wait_for(lambda: listening(self.port), "PgBouncer")

    def url_for(self, direct_url):
        return direct_url.replace(f":{self.server_port}/", f":{self.port}/")

    def close(self):
        self.process.kill()
        self.process.wait()
