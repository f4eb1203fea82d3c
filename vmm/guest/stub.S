/* All that stands in for a guest kernel. The cell copies it into each guest, and after every exit it chooses
 * where the guest goes on. */
#include <asm/unistd.h>

#include "vmm/guest/abi.h"

        .section .rodata
        .globl cordon_stub_begin, cordon_stub_end
cordon_stub_begin:
        .org CORDON_STUB_SYSCALL, 0xcc
        out %al, $CORDON_SYSCALL_PORT

        .org CORDON_STUB_SYSRET, 0xcc
        sysretq

        .org CORDON_STUB_SIGRETURN, 0xcc
        mov $__NR_rt_sigreturn, %rax
        syscall

        .set vector, 0
        .rept CORDON_VECTOR_COUNT
        .org CORDON_STUB_VECTORS + vector * CORDON_STUB_VECTOR_SIZE, 0xcc
        out %al, $vector
        .set vector, vector + 1
        .endr
cordon_stub_end:

        .section .note.GNU-stack, "", @progbits
