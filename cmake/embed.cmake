# The hash makes the source change with the file, which a compiler cache cannot otherwise see.
file(SHA256 ${file} hash)
file(WRITE ${source} "/* ${hash} */
.section .rodata
.globl cordon_${symbol}_begin, cordon_${symbol}_end
.balign 16
cordon_${symbol}_begin: .incbin \"${file}\"
cordon_${symbol}_end: .byte 0
.section .note.GNU-stack, \"\", @progbits
")
