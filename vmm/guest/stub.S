/* All that stands in for a guest kernel. The cell copies it into each guest, and after every exit it chooses
 * where the guest goes on. */
#include <asm/unistd.h>

#include "vmm/guest/abi.h"

#define TRAP_FLAG 0x100
#define FIELD(name) mailboxes + \index * CORDON_MAILBOX_SIZE + CORDON_MAILBOX_##name(%rip)

        .text
        .set mailboxes, . + CORDON_MAILBOXES - CORDON_STUB
        .set untouched_signals, . + CORDON_UNTOUCHED_SIGNALS - CORDON_STUB
        .org CORDON_STUB_LEAVE, 0xcc
leave_guest:
        out %al, $CORDON_SYSCALL_PORT

        .org CORDON_STUB_RETURNED, 0xcc
        out %al, $CORDON_RETURNED_PORT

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

/* From here on, rcx holds the way back at every instruction, so the cell can always have the call end in an
 * exit. As under Linux, nothing touches the program's stack. */

/* A redirected call site jumps here. This puts the flags in r11, as `syscall` would have. */
        .org CORDON_STUB_JUMP, 0xcc
        mov %rax, %r11
        lahf
        seto %al
        movzwl %ax, %eax
        shl $3, %al
        xchg %al, %ah
        or $0x200 | CORDON_JUMPED_FLAG, %eax
        xchg %rax, %r11

        .org CORDON_STUB_SYSCALL, 0x90
        test $TRAP_FLAG, %r11d
        jnz leave_guest

/* The child of a vfork has no mailbox, and asks about every signal before it runs a program. If a store here
 * faults, no register has changed, and the cell makes the call. */
        cmp $__NR_rt_sigaction, %rax
        jne post
        cmp $63, %rdi
        ja post
        bt %rdi, untouched_signals(%rip)
        jnc post
        test %rsi, %rsi
        jnz post
        test %rdx, %rdx
        jz post
        cmp $8, %r10
        jne post
        .irp at, 0, 8, 16, 24
        mov %rsi, \at(%rdx)
        .endr
        and $~CORDON_JUMPED_FLAG, %r11
        mov %cs, %eax
        test $3, %al
        jnz 1f
        xor %eax, %eax
        sysretq
1:      mov %r11d, %eax
        xchg %al, %ah
        and $8, %al
        add $0x78, %al /* overflows if the flag was set */
        sahf
        mov $0, %eax
        jmp *%rcx

/* With no register to spare for a pointer, each mailbox has code of its own. */
        .macro try_mailbox index
        cmpl $0, FIELD(OPEN)
        je 9f
        lock btsl $0, FIELD(CLAIMED)
        jc 9f
        mov %rcx, FIELD(WAY_BACK)
        mov %rax, FIELD(SAVED_RAX)
        mov %eax, FIELD(NUMBER)
        mov %r11d, FIELD(FLAGS)
        .set at, 0
        .irp register, rdi, rsi, rdx, r10, r8, r9
        mov %\register, at + FIELD(ARGUMENTS)
        .set at, at + 8
        .endr
        movq $CORDON_POSTED, FIELD(STATUS)
        rdtsc
        mov %eax, FIELD(POSTED_AT)

1:      pause
        rdtsc
        sub FIELD(POSTED_AT), %eax
        mov %eax, %edx
        mov FIELD(STATUS), %rax
        cmp $CORDON_TAKEN, %rax
        je 2f
        cmp $CORDON_HANDED_BACK, %rax
        je 3f
        cmp $CORDON_POSTED, %rax
        jne 4f
        cmp $CORDON_TICKS_TO_TAKE, %edx
        jae 3f
2:      cmp $CORDON_TICKS_TO_ANSWER, %edx
        jb 1b
3:      mov FIELD(SAVED_RAX), %rax
        mov 16 + FIELD(ARGUMENTS), %rdx
        out %al, $CORDON_MAILBOX_PORT + \index

4:      mov %rsp, FIELD(SAVED_RSP)
        lea FIELD(STACK_TOP), %rsp
        pushfq
        andq $CORDON_UNTOUCHED_FLAGS, (%rsp)
        and $~CORDON_JUMPED_FLAG, %r11
        or (%rsp), %r11
        mov %r11, (%rsp)
        /* `syscall` enters ring 0 with hardware virtualisation, and stays in ring 3 under PVM. */
        mov %cs, %edx
        test $3, %dl
        mov 16 + FIELD(ARGUMENTS), %rdx
        jz 5f
        popfq
        mov FIELD(SAVED_RSP), %rsp
        movl $0, FIELD(CLAIMED)
        jmp *%rcx
5:      mov FIELD(SAVED_RSP), %rsp
        movl $0, FIELD(CLAIMED)
        sysretq
9:
        .endm

post:
        .irp index, 0, 1, 2, 3
        try_mailbox \index
        .endr
        jmp leave_guest
