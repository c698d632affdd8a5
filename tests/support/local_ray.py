"""A real Ray on this machine that can reach nothing else.

`run` starts Python in a new network namespace, which has only loopback. There, `cluster` starts
and stops Ray. Ray's own contacts with the outside are turned off too:

- usage reports, by RAY_USAGE_STATS_ENABLED;
- finding its address from the route to a public DNS server, by the switch for clusters;
- cloud metadata, which it asks for even with reports off unless a launcher's file is in HOME;
- TPU metadata, by declaring that there is no TPU.
"""

import contextlib
import fcntl
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

_INSIDE = "BRIDGECORE_RAY_NAMESPACE"
_SETTINGS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_GET_FLAGS, _SET_FLAGS, _UP = 0x8913, 0x8914, 0x1  # From linux/sockios.h and linux/if.h.
_REQUEST = struct.Struct("16sH22x")


def run(*arguments, timeout=600):
    """Run Python with these arguments in the namespace, and return what it prints."""
    unshare = ["unshare", "--net", *["--map-root-user"] * (os.geteuid() != 0)]
    if refusal := _refusal(unshare):
        raise RuntimeError(
            f"Ray is started only in a network namespace, and `{' '.join(unshare)}` cannot make "
            f"one here ({refusal}). Install util-linux, and allow user namespaces or run as root."
        )
    # Ray keeps its sockets here, and their paths must be short.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        inherited = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        process = subprocess.Popen(
            [*unshare, sys.executable, __file__, *map(str, arguments)],
            env=inherited | _SETTINGS | {"HOME": home, "RAY_TMPDIR": home},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        try:
            output, errors = process.communicate(timeout=timeout)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    if process.returncode:
        raise RuntimeError(f"The run beside Ray failed.\n{output}\n{errors}")
    return output


@contextlib.contextmanager
def cluster(cpus=2):
    """Start Ray, and stop it afterwards. It refuses outside the namespace that `run` makes."""
    if os.environ.get(_INSIDE) != _namespace() or _interfaces_up() != ["lo"]:
        raise RuntimeError("Ray is started only in a network namespace. Use local_ray.run.")
    import ray

    ray.init(
        address="local",
        num_cpus=cpus,
        num_gpus=0,
        resources={"TPU": 0},
        object_store_memory=400 * 2**20,
        include_dashboard=False,
        log_to_driver=False,
    )
    ray.data.DataContext.get_current().enable_progress_bars = False
    try:
        yield
    finally:
        ray.shutdown()


def _refusal(unshare):
    if shutil.which("unshare") is None:
        return "it is not installed"
    trial = subprocess.run([*unshare, "true"], capture_output=True, text=True)
    return trial.returncode and (trial.stderr.strip() or f"exit status {trial.returncode}")


def _namespace():
    return os.readlink("/proc/self/ns/net")


def _control(operation, interface, flags=0):
    with socket.socket() as handle:
        answer = fcntl.ioctl(handle, operation, _REQUEST.pack(interface.encode(), flags))
    return _REQUEST.unpack(answer)[1]


def _interfaces_up():
    return [name for _, name in socket.if_nameindex() if _control(_GET_FLAGS, name) & _UP]


if __name__ == "__main__":
    if _interfaces_up():
        sys.exit("This is no new network namespace. Use local_ray.run.")
    _control(_SET_FLAGS, "lo", _control(_GET_FLAGS, "lo") | _UP)
    os.execve(sys.executable, [sys.executable, *sys.argv[1:]], os.environ | {_INSIDE: _namespace()})
