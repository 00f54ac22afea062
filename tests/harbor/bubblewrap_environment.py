"""A Harbor environment that needs no Docker: a folder as the root, under bubblewrap, with no network."""

import asyncio
import shutil

from harbor.environments.base import BaseEnvironment, ExecResult

FOLDERS = ("app", "tmp", "logs/agent", "logs/verifier", "logs/artifacts")


class Bubblewrap(BaseEnvironment):
    @staticmethod
    def type():
        return "bubblewrap"

    def _validate_definition(self):
        assert self.environment_dir.is_dir()

    def _at(self, path):
        return self.trial_paths.trial_dir.absolute() / "root" / str(path).lstrip("/")

    async def start(self, force_build):
        for folder in FOLDERS:
            self._at(folder).mkdir(parents=True)
        await self.upload_dir(self.environment_dir, "/app")

    async def stop(self, delete):
        """The folder stays, for the test to look at."""

    async def upload_file(self, source_path, target_path):
        shutil.copy(source_path, self._at(target_path))

    async def upload_dir(self, source_dir, target_dir):
        shutil.copytree(source_dir, self._at(target_dir), dirs_exist_ok=True)

    async def download_file(self, source_path, target_path):
        shutil.copy(self._at(source_path), target_path)

    async def download_dir(self, source_dir, target_dir):
        shutil.copytree(self._at(source_dir), target_dir, dirs_exist_ok=True)

    async def exec(self, command, cwd=None, env=None, timeout_sec=None, user=None):
        arguments = ["bwrap", "--unshare-all", "--die-with-parent", "--bind", self._at("/"), "/"]
        for folder in ("/usr", "/bin", "/lib", "/lib64", "/etc/alternatives"):
            arguments += ["--ro-bind-try", folder, folder]
        arguments += ["--dev", "/dev", "--proc", "/proc", "--chdir", cwd or "/app", "bash", "-c", command]
        process = await asyncio.create_subprocess_exec(
            *arguments,
            env={"PATH": "/usr/bin:/bin", **(env or {})},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        try:
            output, _ = await asyncio.wait_for(process.communicate(), timeout_sec)
        finally:
            if process.returncode is None:
                process.kill()
        return ExecResult(stdout=output.decode(errors="replace"), return_code=process.returncode)
