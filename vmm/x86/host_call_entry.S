/* long cordon_host_call(long number, const unsigned long arguments[6], const bool* cancel)
 *
 * A signal handler that finds the thread between `begin` and `end` moves it to `cancelled`. That closes the gap
 * between testing the flag and entering the kernel. */
        .text
        .globl cordon_host_call, cordon_host_call_begin, cordon_host_call_end, cordon_host_call_cancelled
cordon_host_call:
        mov %rdx, %r11
        mov %rdi, %rax
        mov (%rsi), %rdi
        mov 16(%rsi), %rdx
        mov 24(%rsi), %r10
        mov 32(%rsi), %r8
        mov 40(%rsi), %r9
        mov 8(%rsi), %rsi
cordon_host_call_begin:
        cmpb $0, (%r11)
        jne cordon_host_call_cancelled
        syscall
cordon_host_call_end:
        ret
cordon_host_call_cancelled:
        mov $-513, %rax /* kRestart */
        ret

/* libc's sigaction hides two signals that the guest's libc needs, so the cell brings its own way back. */
        .globl cordon_signal_return
cordon_signal_return:
        mov $15, %rax /* rt_sigreturn */
        syscall

        .section .note.GNU-stack, "", @progbits
