import io

import numpy as np

matrix = np.random.default_rng(1).normal(size=(300, 300))
print(
    np.allclose(matrix @ np.linalg.inv(matrix), np.eye(300)),
    round(float(np.abs(np.fft.fft2(matrix)).max()), 3),
)
stored = np.memmap("array.bin", dtype="i8", mode="w+", shape=(1000,))
stored[:] = np.arange(1000)
stored.flush()
buffer = io.BytesIO()
np.save(buffer, np.fromfile("array.bin", dtype="i8"))
print(np.load(io.BytesIO(buffer.getvalue())).sum())
