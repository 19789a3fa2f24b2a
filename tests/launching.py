"""A program as two ranks on loopback."""

import os
import socket
import subprocess
import sys
from pathlib import Path

_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1],
    "PYTHONPATH": str(Path(__file__).parents[1]),
}


def meeting():
    """The variables that a launcher gives both ranks."""
    return _ENVIRONMENT | {
        "WORLD_SIZE": "2",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": _free_port(),
    }


def torchrun(*command):
    options = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {_free_port()}"
    return _launch("torch.distributed.run", *options.split(), *command)


def accelerate(*command):
    options = f"--num_processes 2 --main_process_ip 127.0.0.1 --main_process_port {_free_port()}"
    return _launch("accelerate.commands.launch", "--multi_gpu", *options.split(), *command)


def _launch(*arguments):
    command = [sys.executable, "-m", *arguments]
    return subprocess.run(command, env=os.environ | _ENVIRONMENT, capture_output=True, text=True)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return str(free.getsockname()[1])
