import os
import tempfile
from pathlib import Path

import pytest

from jaxphy._files.atomic import atomic_write
from jaxphy.cli.outputs import check_output


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "h.npz"
    path.write_bytes(b"old")

    def fail_halfway():
        with atomic_write(path) as file:
            file.write(b"new")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail_halfway()
    assert [(p.name, p.read_bytes()) for p in tmp_path.iterdir()] == [("h.npz", b"old")]


def test_a_link_and_its_targets_mode_survive(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(mode=0o600)
    link.symlink_to(target)
    with atomic_write(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (b"new", 0o600)


@pytest.fixture
def not_root():
    """Root may write to any file."""
    was = os.geteuid()
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        os.seteuid(was or 65534)
        try:
            yield Path(folder)
        finally:
            os.seteuid(was)


@pytest.mark.smoke
def test_a_read_only_file_is_refused_as_open_refuses_it(not_root):
    path = not_root / "h.npz"
    path.write_bytes(b"old")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match=r"h\.npz"), atomic_write(path) as file:
        file.write(b"new")
    with pytest.raises(PermissionError):
        check_output("--out", path, (".npz",))
    assert [(p.name, p.read_bytes()) for p in not_root.iterdir()] == [("h.npz", b"old")]
