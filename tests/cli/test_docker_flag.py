"""`--sandbox docker`, on a real rootless podman container."""

import os
from contextlib import closing

from benthic.testing import call
from tests.support.command import served_by
from tests.support.providers import ModelServer
from tests.support.sandboxes import Podman


def test_a_run_works_in_a_container_removes_it_and_can_be_undone(benthic, tmp_path, monkeypatch):
    with closing(Podman()) as podman:
        (docker := tmp_path / "docker").write_text(
            f'#!/bin/sh\n[ "$1" = run ] && shift && set -- run {" ".join(podman.run_args)} "$@"\n'
            f'exec {podman.engine} "$@"\n'
        )
        docker.chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.chdir(project := podman.owned("project"))
        with ModelServer([call("execute", command="ls /bin/busybox > found"), "Done."]) as server:
            sandbox = ["--sandbox", "docker", "--sandbox-image", podman.image]
            ran = benthic("run", "go", "--yes", *sandbox, *served_by(server))
        assert ran.out == "Done.\n", ran.err
        assert (project / "found").read_text() == "/bin/busybox\n"
        assert not podman("ps", "--all", "--quiet")
        assert benthic("rewind").status == 0 and not (project / "found").exists()
        assert benthic("redo").status == 0 and (project / "found").read_text() == "/bin/busybox\n"
