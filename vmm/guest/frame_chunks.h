#pragma once

/* From 3.11, CPython maps and unmaps 16 KiB whenever its call depth crosses a chunk of frames. In a guest
 * that is two exits and several faults, so this keeps a few freed chunks for reuse. */
void keep_frame_chunks(void) __attribute__((visibility("hidden")));
