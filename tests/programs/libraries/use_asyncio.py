import asyncio
import sys
import tempfile


async def shout(reader, writer):
    writer.write((await reader.readline()).upper())
    writer.close()


async def main(path):
    async with await asyncio.start_unix_server(shout, path):
        reader, writer = await asyncio.open_unix_connection(path)
        writer.write(b"hello\n")
        print(await reader.readline())
        writer.close()
    child = await asyncio.create_subprocess_exec(
        sys.executable, "-Sc", "print(7)", stdout=asyncio.subprocess.PIPE
    )
    print(
        await asyncio.gather(
            child.communicate(), asyncio.sleep(0.01, "slept"), asyncio.to_thread(sum, [1, 2])
        )
    )


with tempfile.TemporaryDirectory() as folder:
    asyncio.run(main(folder + "/socket"))
