"""A fork server for the qiime command, with the plugins already loaded.

Loading them takes longer than most actions. ``serve SOCKET`` starts the server, and
``run SOCKET ARGUMENTS`` replaces the command.
"""

import json
import os
import socket
import sys

# Actions import these lazily, so every forked process would import them again.
PRELOADED_MODULES = ("q2_jointrpca.report", "sklearn.linear_model", "sklearn.tree")


def serve_commands(socket_path):
    import atexit
    import signal
    from importlib import import_module

    from qiime2.sdk import PluginManager

    try:
        from rachis_cli.__main__ import rachis as qiime
    except ModuleNotFoundError:
        from q2cli.__main__ import qiime

    for module_name in PRELOADED_MODULES:
        import_module(module_name)
    PluginManager()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    server = socket.create_server(socket_path, family=socket.AF_UNIX)
    print("ready", flush=True)
    while True:
        connection = server.accept()[0]
        if os.fork():
            connection.close()
            continue
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        message, streams, *_ = socket.recv_fds(connection, 2**16, 3)
        for descriptor, stream in enumerate(streams):
            os.dup2(stream, descriptor)
        working_directory, *arguments = json.loads(message)
        os.chdir(working_directory)
        sys.argv = ["qiime", *arguments]
        try:
            qiime(prog_name="qiime")
        except SystemExit as exit_request:
            sys.stdout.flush()
            atexit._run_exitfuncs()
            connection.send(b"1" if exit_request.code else b"0")
        os._exit(0)


def send_command(socket_path, *arguments):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(socket_path)
        message = json.dumps([os.getcwd(), *arguments])  # noqa: PTH109 - pathlib loads slowly
        socket.send_fds(connection, [message.encode()], [0, 1, 2])
        sys.exit(connection.recv(1) != b"0")


if __name__ == "__main__":
    {"serve": serve_commands, "run": send_command}[sys.argv[1]](*sys.argv[2:])
