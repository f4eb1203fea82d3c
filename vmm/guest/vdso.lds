/* One read-only segment whose file offsets equal its addresses, so that copying the file loads it. */
PHDRS {
  image PT_LOAD FILEHDR PHDRS FLAGS(5);
  dynamic PT_DYNAMIC FLAGS(4);
}
SECTIONS {
  host_clock = . - 0x1000;
  . = SIZEOF_HEADERS;
  .hash : { *(.hash) } :image
  .gnu.hash : { *(.gnu.hash) }
  .dynsym : { *(.dynsym) }
  .dynstr : { *(.dynstr) }
  .gnu.version : { *(.gnu.version) }
  .gnu.version_d : { *(.gnu.version_d) }
  .dynamic : { *(.dynamic) } :image :dynamic
  .text : { *(.rodata*) *(.text*) } :image
  /DISCARD/ : { *(.eh_frame*) *(.note*) *(.comment) }
}
VERSION {
  LINUX_2.6 { global: __vdso_*; local: *; };
}
