"""Two real processes, which meet on the loopback interface."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.vectors import ROOT


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


@pytest.mark.slow
def test_two_processes_give_the_results_of_one(tmp_path):
    address = free_address()
    # gRPC would send even a loopback connection to a proxy.
    environment = {name: x for name, x in os.environ.items() if "proxy" not in name.lower()}
    environment |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    environment |= {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}

    def run(index):
        command = [sys.executable, "-m", "tests.devices.worker", address, index, tmp_path]
        return subprocess.run(
            command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=900
        )

    with ThreadPoolExecutor(2) as pool:
        for result in pool.map(run, "01"):
            assert result.returncode == 0, result.stderr
            assert result.stdout.split()[-1] == "check_link"
