"""The first program inside a sandbox.

It opens the proxy's listening sockets, passes them to Rota, sets the resource limits and execs the
command. It runs for every command, so it imports only built-in modules.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import posix
import resource
import sys

if __name__ == "__main__":
    channel_fd, addresses, limits, *command = sys.argv[1:]

    listeners = []
    for address in addresses.split():
        host, port = address.split(":")
        listeners.append(_socket.socket())
        listeners[-1].bind((host, int(port)))
        listeners[-1].listen(128)
    descriptors = b"".join(listener.fileno().to_bytes(4, sys.byteorder) for listener in listeners)
    channel = _socket.socket(fileno=int(channel_fd))
    channel.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])
    channel.close()

    for limit in limits.split():
        name, requested_limit = limit.split("=")
        resource_id = getattr(resource, f"RLIMIT_{name}")
        hard_limit = resource.getrlimit(resource_id)[1]
        value = int(requested_limit)
        if hard_limit != resource.RLIM_INFINITY:
            value = min(value, hard_limit)
        resource.setrlimit(resource_id, (value, value))

    posix.setsid()  # so that `kill 0` signals no process outside the sandbox
    for ignored_signal in (_signal.SIGPIPE, _signal.SIGXFSZ):  # Python ignores these at startup
        _signal.signal(ignored_signal, _signal.SIG_DFL)
    posix.execv(command[0], command)
