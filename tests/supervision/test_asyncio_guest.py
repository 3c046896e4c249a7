import asyncio
import socket
import threading

import pytest
import sniffio
import trio

from peerbus.supervision.asyncio_guest import AsyncioGuest
from peerbus.supervision.runtime import open_runtime


def start(runtime, coroutine):
    guest = AsyncioGuest(runtime)
    task = guest.loop.create_task(coroutine)
    guest.start(task)
    return guest, task


async def result_of(guest, task):
    while not guest.loop.is_closed():
        await trio.sleep(0.001)
    return task.result()


async def test_timers_threads_and_sockets_all_wake_the_loop_on_trios_thread():
    content = bytes(range(256)) * 20_000  # more than a socket holds, so the loop must wait to write too

    async def main():
        await asyncio.sleep(0.01)
        await asyncio.to_thread(int)
        for _ in range(2):  # the second pair has the descriptors of the first
            (reader, one), (_, other) = [await asyncio.open_connection(sock=each) for each in socket.socketpair()]
            other.write(content)
            assert await reader.readexactly(len(content)) == content
            for writer in (one, other):
                writer.close()
                await writer.wait_closed()
        return threading.get_ident()

    async with open_runtime() as runtime:
        assert await result_of(*start(runtime, main())) == threading.get_ident()


async def test_a_call_runs_at_once_and_what_it_posts_finds_no_asyncio_loop():
    event, seen = asyncio.Event(), []

    def look():
        with pytest.raises(RuntimeError):
            asyncio.get_running_loop()
        seen.append(sniffio.current_async_library())

    async with open_runtime() as runtime:

        async def main():
            await event.wait()
            runtime.post(look)

        guest, task = start(runtime, main())
        guest.call(event.set)
        assert seen == ["trio"]
        await result_of(guest, task)
        guest.call(event.clear)
        assert event.is_set()


async def test_the_loop_closes_without_waiting_for_its_threads():
    began, may_end, ended = threading.Event(), threading.Event(), threading.Event()

    async def main():
        work = asyncio.get_running_loop().run_in_executor(None, lambda: (began.set(), may_end.wait(30), ended.set()))
        began.wait()
        work.cancel()

    async with open_runtime() as runtime:
        await result_of(*start(runtime, main()))
    assert not ended.is_set()
    may_end.set()


def test_the_end_of_trios_run_cancels_the_task_and_closes_the_loop():
    async def main():
        async with open_runtime() as runtime:
            return start(runtime, asyncio.Event().wait())

    guest, task = trio.run(main)
    assert task.cancelled()
    assert guest.loop.is_closed()


def test_trio_may_itself_be_the_guest_of_an_asyncio_loop():
    async def under_trio():
        async with open_runtime() as runtime:
            return await result_of(*start(runtime, asyncio.sleep(0.01, "slept")))

    async def main():
        loop = asyncio.get_running_loop()
        done = loop.create_future()
        trio.lowlevel.start_guest_run(
            under_trio,
            run_sync_soon_threadsafe=loop.call_soon_threadsafe,
            done_callback=done.set_result,
            host_uses_signal_set_wakeup_fd=True,
        )
        return (await done).unwrap(), asyncio.get_running_loop() is loop

    assert asyncio.run(main()) == ("slept", True)
