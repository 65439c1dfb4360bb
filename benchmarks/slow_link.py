"""A loopback relay that delays whatever a client sends, as the way to a distant S3 does."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit


@contextmanager
def slow_link(endpoint: str, seconds: float) -> Iterator[str]:
    """The endpoint of a relay to that one. Bytes take so long, however many are on their way."""

    async def carry(source: asyncio.StreamReader, sink: asyncio.StreamWriter, delay: float) -> None:
        with suppress(ConnectionError):
            while data := await source.read(1 << 16):
                loop.call_later(delay, sink.write, data) if delay else sink.write(data)
        loop.call_later(delay, sink.close)

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_connection("127.0.0.1", urlsplit(endpoint).port)
        await asyncio.gather(carry(reader, to_server, seconds), carry(from_server, writer, 0))

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(relay, "127.0.0.1", backlog=1024))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        loop.call_soon_threadsafe(server.close)
