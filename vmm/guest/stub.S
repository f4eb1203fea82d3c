/* All that stands in for a guest kernel. The cell copies it into each guest, and after every exit it chooses
 * where the guest goes on. */
#include <asm/unistd.h>

#include "vmm/guest/abi.h"

#define FIELD(name) answers + CORDON_ANSWERS_##name(%rip)
#define TRAP_OR_DIRECTION_FLAG 0x500
#define REGISTERS rax, rbx, rcx, rdx, rsi, rdi, rsp, rbp, r8, r9, r10, r11, r12, r13, r14, r15

        .macro save
        .set at, CORDON_ANSWERS_SAVED
        .irp register, REGISTERS
        mov %\register, answers + at(%rip)
        .set at, at + 8
        .endr
        .endm

        .macro restore_and_release
        .set at, CORDON_ANSWERS_SAVED
        .irp register, REGISTERS
        mov answers + at(%rip), %\register
        .set at, at + 8
        .endr
        movl $0, FIELD(BUSY)
        .endm

        .section .entry, "ax"
        .set answers, . + CORDON_ANSWERS - CORDON_STUB
        .org CORDON_STUB_LEAVE, 0xcc
leave_guest:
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

/* A system call leaves the guest unless it has a prepared answer. As under Linux, it never touches the
 * program's stack, so one thread at a time borrows the stub's. */
        .org CORDON_STUB_SYSCALL, 0xcc
        cmp $__NR_rt_sigaction, %eax
        je 1f
        cmp $__NR_getpid, %eax
        je 1f
        cmp %edi, FIELD(FD)
        jne leave_guest
1:      test $TRAP_OR_DIRECTION_FLAG, %r11d
        jnz leave_guest
        lock btsl $0, FIELD(BUSY)
        jc leave_guest
        save
        lea FIELD(SAVED), %rsp
        push %r11
        push %r11 /* the flags, twice to keep the stack aligned */
        lea answers(%rip), %rdi
        lea FIELD(SAVED), %rsi
        call take_answer
        test %al, %al
        jz unanswered
        /* `syscall` enters ring 0 with hardware virtualisation, and stays in ring 3 under PVM. */
        mov %cs, %eax
        test $3, %al
        jz in_ring0
        popfq
        restore_and_release
        jmp *%rcx
in_ring0:
        restore_and_release
        sysretq
unanswered:
        restore_and_release
        jmp leave_guest
