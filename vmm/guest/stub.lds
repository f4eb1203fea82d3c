/* One flat page of code. */
OUTPUT_FORMAT(binary)
SECTIONS {
  .text 0 : { *(.text) }
  /DISCARD/ : { *(*) }
}
ASSERT(SIZEOF(.text) <= 0x1000, "the stub must fit one page")
