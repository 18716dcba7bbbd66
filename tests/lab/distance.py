"""Loopback ports that lead to others with a delay, and count the connections and round trips on the way."""

import asyncio
import collections
import contextlib
import threading


class Distance:
    """Use as a context manager. `connections` and `round_trips` are by the port that `to` gave.

    A round trip is counted whenever the client sends after it has received, and one for opening the connection.
    `most_open` is the highest number of connections at one time.
    """

    def __init__(self, round_trip_seconds):
        self.connections = collections.Counter()
        self.round_trips = collections.Counter()
        self.most_open = 0
        self._open = 0
        self._delay = round_trip_seconds / 2
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._servers = []

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._call(self._end())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def to(self, port):
        server = self._call(asyncio.start_server(lambda *client: self._serve(port, *client), "127.0.0.1", 0))
        self._servers.append(server)
        return server.sockets[0].getsockname()[1]

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _end(self):
        for server in self._servers:
            server.close()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _serve(self, port, from_client, to_client):
        own = to_client.get_extra_info("sockname")[1]
        answered = True

        def sent():
            nonlocal answered
            self.round_trips[own] += answered
            answered = False

        def received():
            nonlocal answered
            answered = True

        self.connections[own] += 1
        self.round_trips[own] += 1
        self._open += 1
        self.most_open = max(self.most_open, self._open)
        try:
            await asyncio.sleep(2 * self._delay)
            from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
            answers = asyncio.create_task(self._carry(from_server, to_client, lambda: None, received))
            await self._carry(from_client, to_server, sent, lambda: None)
        finally:
            self._open -= 1
        await answers

    async def _carry(self, reader, writer, on_read, on_delivery):
        def deliver(data):
            on_delivery()
            if not writer.is_closing():
                writer.write(data)

        with contextlib.suppress(OSError):
            while data := await reader.read(65536):
                on_read()
                self._loop.call_later(self._delay, deliver, data)
        self._loop.call_later(self._delay, writer.close)
