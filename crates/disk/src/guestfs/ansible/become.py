"""Runs a task as another user of the image. Every task starts as root, so the image needs no sudo."""

from __future__ import annotations

import shlex
from typing import Any

from ansible.plugins.become import BecomeBase  # type: ignore[import]

DOCUMENTATION = """
name: nodebake
short_description: Become a user of the image with runuser
description: nodebake writes this plugin for one run.
author: nodebake
options:
  become_user:
    description: The user that runs the task.
    default: root
    ini: [{section: privilege_escalation, key: become_user}]
    env: [{name: ANSIBLE_BECOME_USER}]
    vars: [{name: ansible_become_user}]
    keyword: [{name: become_user}]
"""


class BecomeModule(BecomeBase):  # type: ignore[misc]
    name = "nodebake"

    def build_become_command(self, cmd: str, shell: Any) -> str:
        super().build_become_command(cmd, shell)
        if not cmd:
            return cmd
        user = shlex.quote(str(self.get_option("become_user") or "root"))
        return f"runuser -u {user} -- {self._build_success_command(cmd, shell)}"
