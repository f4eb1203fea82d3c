"""Seeded random use of the mmap family. What it reads back must not depend on how the memory is backed."""

import mmap
import os
import random
import zlib

random = random.Random(5)
SIZES = [4096, 40960, 1 << 17, 3 << 18, 1 << 21, 5 << 20]
live = []
digest = 0
for step in range(300):
    choice = random.random()
    if choice < 0.4 or not live:
        live.append(mmap.mmap(-1, random.choice(SIZES), mmap.MAP_PRIVATE))
    elif choice < 0.7:
        random.choice(live).resize(random.choice(SIZES))
    else:
        live.pop(random.randrange(len(live))).close()
    if live:
        region = random.choice(live)
        digest = zlib.crc32(region[:: 4096 // 2], digest)
        region[:: 4096 // 2] = bytes([step % 255 + 1]) * (len(region) // 2048)
print(digest)

shared, private = mmap.mmap(-1, 4096), mmap.mmap(-1, 1 << 20, mmap.MAP_PRIVATE)
if os.fork() == 0:
    shared[0] = private[0] = 1
    os._exit(0)
os.wait()
print(shared[0], private[0])

with open("mapped", "w+b") as file:
    file.truncate(4096)
    with mmap.mmap(file.fileno(), 0) as view:
        view.resize(1 << 20)
        view[-3:] = b"end"
    print(os.pread(file.fileno(), 9, (1 << 20) - 3))

print(len(mmap.mmap(-1, 1 << 40, mmap.MAP_PRIVATE, prot=0)))
