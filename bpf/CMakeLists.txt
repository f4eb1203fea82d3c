# The BPF programs and their skeleton.
find_program(BPF_CLANG clang REQUIRED)
find_program(BPFTOOL bpftool PATHS /usr/sbin REQUIRED)

file(GLOB headers CONFIGURE_DEPENDS *.h)
set(skeleton ${CMAKE_CURRENT_BINARY_DIR}/include/cordon.skel.h)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/include)
add_custom_command(
  OUTPUT ${skeleton}
  COMMAND ${BPF_CLANG} -target bpf -mcpu=v3 -O2 -g -Wall -Werror -Wno-int-conversion -D__TARGET_ARCH_x86
          -I${PROJECT_SOURCE_DIR} -idirafter /usr/include/${CMAKE_LIBRARY_ARCHITECTURE}
          -fdebug-prefix-map=${PROJECT_SOURCE_DIR}=. -c ${CMAKE_CURRENT_SOURCE_DIR}/cordon.bpf.c -o compiled.o
  # Linking drops the DWARF and keeps the BTF.
  COMMAND ${BPFTOOL} gen object linked.o compiled.o
  COMMAND ${BPFTOOL} gen skeleton linked.o name cordon_bpf > ${skeleton}
  DEPENDS cordon.bpf.c ${headers})

add_library(cordon_bpf INTERFACE ${skeleton})
target_include_directories(cordon_bpf SYSTEM INTERFACE ${CMAKE_CURRENT_BINARY_DIR}/include)
# The libelf.a of this release, which Debian 13 has, lacks two of its own functions.
pkg_check_modules(libelf QUIET libelf=0.192)
if(libelf_FOUND)
  set(archive_elf ${libelf_LINK_LIBRARIES})
endif()
cordon_archives(libbpf libbpf)
target_link_libraries(cordon_bpf INTERFACE ${libbpf})
