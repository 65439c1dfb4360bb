import socket
import threading

from assay.flows.cluster.connect import require_scheduler


def test_a_scheduler_that_is_still_starting_is_waited_for():
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        port = server.getsockname()[1]
        start = threading.Timer(0.5, server.listen)
        start.start()
        try:
            require_scheduler(f"tcp://127.0.0.1:{port}", "worker", 30)
        finally:
            start.join()
        server.settimeout(5)
        with server.accept()[0] as caller:
            assert caller.recv(1) == b""
