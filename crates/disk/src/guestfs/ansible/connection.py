"""Passes Ansible's commands and files to the nodebake process that has the image open.

Each request is one line of JSON on a new connection to a Unix socket, and so is its answer.
"""

from __future__ import annotations

import base64
import json
import os
import socket
from typing import Any

from ansible.errors import AnsibleConnectionFailure, AnsibleError  # type: ignore[import]
from ansible.plugins.connection import ConnectionBase  # type: ignore[import]

DOCUMENTATION = """
name: nodebake
short_description: Run tasks in the image that nodebake is baking
description: nodebake writes this plugin for one run, and answers its requests.
author: nodebake
extends_documentation_fragment: [connection_pipelining]
"""


def ask(request: dict[str, str]) -> dict[str, Any]:
    """Sends one request, and returns nodebake's answer."""
    try:
        with socket.socket(socket.AF_UNIX) as channel:
            channel.connect(os.environ["NODEBAKE_ANSIBLE_SOCKET"])
            channel.sendall(json.dumps(request).encode() + b"\n")
            with channel.makefile("rb") as lines:
                answer: dict[str, Any] = json.loads(lines.readline())
    except (OSError, ValueError) as error:
        raise AnsibleConnectionFailure(f"nodebake does not answer: {error}") from error
    if "error" in answer:
        raise AnsibleError(answer["error"])
    return answer


class Connection(ConnectionBase):  # type: ignore[misc]
    transport = "nodebake"
    has_pipelining = True
    has_tty = False
    # Ansible leaves `become` out when it would only become this user.
    default_user = "root"

    def _connect(self) -> Connection:
        self._connected = True
        return self

    def exec_command(
        self, cmd: str, in_data: bytes | None = None, sudoable: bool = True
    ) -> tuple[int, bytes, bytes]:
        super().exec_command(cmd, in_data=in_data, sudoable=sudoable)
        stdin = base64.b64encode(in_data or b"").decode()
        answer = ask({"action": "run", "command": cmd, "stdin": stdin})
        return answer["status"], base64.b64decode(answer["stdout"]), base64.b64decode(answer["stderr"])

    def put_file(self, in_path: str, out_path: str) -> None:
        super().put_file(in_path, out_path)
        ask({"action": "put", "host": os.path.abspath(os.fsdecode(in_path)), "image": os.fsdecode(out_path)})

    def fetch_file(self, in_path: str, out_path: str) -> None:
        super().fetch_file(in_path, out_path)
        ask({"action": "fetch", "image": os.fsdecode(in_path), "host": os.path.abspath(os.fsdecode(out_path))})

    def close(self) -> None:
        self._connected = False
