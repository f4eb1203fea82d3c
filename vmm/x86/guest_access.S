/* The cell's reads and writes of guest memory. A fault between `begin` and `failed` resumes at `failed`. */
        .text
        .globl cordon_access_begin, cordon_copy_bytes, cordon_zero_bytes, cordon_exchange_word, cordon_access_failed
cordon_access_begin:
cordon_copy_bytes:
        mov %rdx, %rcx
        rep movsb
        mov $1, %eax
        ret
cordon_zero_bytes:
        mov %rsi, %rcx
        xor %eax, %eax
        rep stosb
        mov $1, %eax
        ret
cordon_exchange_word:
        mov (%rsi), %rax
        xchg %rax, (%rdi)
        mov %rax, (%rsi)
        mov $1, %eax
        ret
cordon_access_failed:
        xor %eax, %eax
        ret

        .section .note.GNU-stack, "", @progbits
