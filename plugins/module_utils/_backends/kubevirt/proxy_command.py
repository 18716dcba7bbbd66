"""The port-forward as an OpenSSH ProxyCommand: python -m THIS KUBECONFIG CONTEXT NAMESPACE NAME PORT."""

from __future__ import annotations

import contextlib
import os
import shlex
import socket
import sys
import threading
from pathlib import Path

from ..._base.errors import MachinistError
from ..._kube.kubeconfig import is_content
from .api import Namespace
from .port_forward import CHUNK, open_socket

KUBECONFIG_VARIABLE = "MACHINIST_KUBEVIRT_KUBECONFIG"


def command_prefix(namespace: Namespace) -> str:
    """All but the name and the port. Empty if another process could not find this file or the kubeconfig."""
    kubeconfig = namespace.kubeconfig
    if not kubeconfig or kubeconfig == os.environ.get(KUBECONFIG_VARIABLE):
        path = ""
    elif isinstance(kubeconfig, str) and not is_content(kubeconfig):
        path = os.pathsep.join(str(Path(each).expanduser().absolute()) for each in kubeconfig.strip().split(os.pathsep))
    else:
        return ""
    # Inside a module we run from an archive that is gone after the task.
    if not Path(__file__).is_file():
        return ""
    root = Path(__file__).parents[__name__.count(".")]
    words = ["env", f"PYTHONPATH={root}", sys.executable, "-P", "-m", __name__, path, namespace.context, namespace.name]
    return shlex.join(words).replace("%", "%%")


def main(kubeconfig: str, context: str, namespace: str, name: str, port: str) -> None:
    kubeconfig = kubeconfig or os.environ.get(KUBECONFIG_VARIABLE, "")
    try:
        guest = open_socket(Namespace(kubeconfig, context, namespace), name, int(port))
    except MachinistError as error:
        sys.exit(str(error))

    def send_input() -> None:
        with contextlib.suppress(OSError):
            while data := os.read(0, CHUNK):
                guest.sendall(data)
            guest.shutdown(socket.SHUT_WR)

    threading.Thread(target=send_input, daemon=True).start()
    with contextlib.suppress(OSError):
        while data := guest.recv(CHUNK):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
