#include "vmm/guest/frame_chunks.h"

/* The arena allocator is outside the stable ABI, but has not changed since Python 3.4. */
#include <Python.h>

enum { CHUNK_SIZE = 16 << 10, MOST_KEPT = 32 };

static PyObjectArenaAllocator original;
static void* kept[MOST_KEPT]; /* a thread that is ending may free its chunk without the GIL */

static void* allocate(void* context, size_t size) {
  for (int i = 0; size == CHUNK_SIZE && i < MOST_KEPT; ++i) {
    void* chunk = __atomic_exchange_n(&kept[i], NULL, __ATOMIC_ACQ_REL);
    if (chunk) return chunk;
  }
  return original.alloc(context, size);
}

static void release(void* context, void* chunk, size_t size) {
  for (int i = 0; size == CHUNK_SIZE && chunk && i < MOST_KEPT; ++i)
    chunk = __atomic_exchange_n(&kept[i], chunk, __ATOMIC_ACQ_REL);
  if (chunk) original.free(context, chunk, size);
}

void keep_frame_chunks(void) {
  PyObject_GetArenaAllocator(&original);
  PyObject_SetArenaAllocator(&(PyObjectArenaAllocator){original.ctx, allocate, release});
}
