"""A disk that is full."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from faults.trial import STEPS
from harness import QFAAS, Launcher, eventually, unavailable
from test_queue_full_disk import assert_sound, fill_disk

INODES = 1000


@pytest.fixture
def disk():
    # Its path must be short enough for sockets.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        mount = ["mount", "-t", "tmpfs", "-o", f"size=48m,nr_inodes={INODES},mode=0700", "qfaas-test", folder]
        if subprocess.run(mount, capture_output=True).returncode != 0:
            unavailable("mounting a small file system needs root")
        yield Path(folder)
        subprocess.run(["umount", "--lazy", folder], check=True)


def take_what_is_left(fillers):
    """The entries too: without a block, a tmpfs would still make folders and sockets, as a disk would not."""
    fill_disk(fillers / "blocks")
    with pytest.raises(OSError, match="No space"):
        for _ in range(INODES):
            tempfile.mkdtemp(dir=fillers)


@contextmanager
def full(disk):
    """Gives a function that also takes whatever has been freed since."""
    with tempfile.TemporaryDirectory(dir=disk) as fillers:
        take_what_is_left(Path(fillers))
        yield lambda: take_what_is_left(Path(fillers))


def test_the_data_folder_is_full(disk, trial, launch):
    up = launch(trial.stack(), env={"QFAAS_DATA_DIR": str(disk / "data")})
    with trial.load(up), full(disk) as refill:
        for _ in trial.rounds(lambda: trial.count("queue-full") > 5, "a refused call"):
            refill()
            time.sleep(0.02)
    assert {end.code for end in trial.failures()} == {"queue-full"}
    assert up.stop() == 0
    assert_sound(disk / "data")


def test_the_runtime_folder_is_full(disk, trial, launch):
    up = launch(trial.stack(), env={"TMPDIR": str(disk)})
    with trial.load(up), full(disk), contextlib.ExitStack() as held:
        trial.wait_serving()
        assert trial.failures() == []
        # Or the dead worker's own files would make room for its successor's.
        for path in disk.glob("qfaas-run-*/**/*"):
            held.callback(os.close, os.open(path, os.O_PATH))
        os.kill(trial.next_run(trial.random.choice(STEPS)).handler, signal.SIGKILL)
        trial.endure(lambda: trial.count("cannot-start"), "a worker that cannot start")
        assert any("No space left" in end.text for end in trial.failures())


def test_the_log_is_full(disk, trial, tmp_path):
    log = disk / "log"
    redirected = ["sh", "-c", f'exec "$@" >>{log} 2>&1', "sh", str(QFAAS)]
    with closing(Launcher(tmp_path, redirected)) as launch:
        up = launch(trial.stack(), args=["--access-log"])
        with trial.load(up):
            with full(disk):
                trial.wait_serving()
                served, size = trial.count("right"), log.stat().st_size
                trial.endure(lambda: trial.count("right") > served + 30, "calls")
                assert log.stat().st_size - size < 4096
            eventually(lambda: log.stat().st_size - size > 4096, "the log to go on")
    assert trial.failures() == []
