set(Python3_ROOT_DIR /usr)
find_package(Python3 REQUIRED COMPONENTS Development.Module)

# What runs inside the guest. It is optimised whatever the build type, and never instrumented.
set(guest ${CMAKE_CURRENT_SOURCE_DIR}/guest)
set(guest_flags -O2 -Wall -Wextra -fPIC -shared -s -I${PROJECT_SOURCE_DIR})
add_custom_command(
  OUTPUT stub.bin
  COMMAND ${CMAKE_C_COMPILER} -I${PROJECT_SOURCE_DIR} -static -nostdlib ${guest}/stub.S -o stub.bin
          -Wl,-T,${guest}/stub.lds,--build-id=none
  DEPENDS guest/stub.S guest/stub.lds guest/abi.h)
add_custom_command(
  OUTPUT vdso.so
  COMMAND ${CMAKE_C_COMPILER} ${guest_flags} -nostdlib -fno-stack-protector -fno-semantic-interposition ${guest}/vdso.c -o vdso.so
          -Wl,-T,${guest}/vdso.lds,-Bsymbolic,-soname,linux-vdso.so.1,--hash-style=both,--build-id=none
  DEPENDS guest/vdso.c guest/vdso.lds guest/abi.h)
add_custom_command(
  OUTPUT _cordon.abi3.so
  COMMAND ${CMAKE_C_COMPILER} ${guest_flags} -isystem ${Python3_INCLUDE_DIRS} ${guest}/extension.c
          ${guest}/frame_chunks.c -o _cordon.abi3.so
  DEPENDS guest/extension.c guest/frame_chunks.c guest/frame_chunks.h guest/abi.h)
add_custom_command(
  OUTPUT tool_command
  COMMAND ${CMAKE_C_COMPILER} -O2 -Wall -Wextra -s -D_GNU_SOURCE -I${PROJECT_SOURCE_DIR} ${guest}/tool_command.c -o tool_command
  DEPENDS guest/tool_command.c guest/abi.h)
file(GLOB guest_python CONFIGURE_DEPENDS guest/python/*.py)
add_custom_command(
  OUTPUT guest.zip
  COMMAND ${CMAKE_COMMAND} -E rm -rf cordon_guest
  COMMAND ${CMAKE_COMMAND} -E make_directory cordon_guest
  COMMAND ${CMAKE_COMMAND} -E copy ${guest_python} cordon_guest
  COMMAND ${CMAKE_COMMAND} -E tar cf guest.zip --format=zip --mtime=2020-01-01 cordon_guest
  DEPENDS ${guest_python})

file(GLOB channel_sources CONFIGURE_DEPENDS channel/*.cpp)
add_library(cordon_channel STATIC ${channel_sources})
target_link_libraries(cordon_channel PUBLIC cordon_base)

file(GLOB view_sources CONFIGURE_DEPENDS view/*.cpp)
add_library(cordon_view STATIC ${view_sources})
target_link_libraries(cordon_view PUBLIC cordon_base)

# The cell is a static program of its own, so that it starts and forks quickly and holds nothing of the controller's.
# Its two enforcing files stay apart, for the test that leaves them out.
set(cordon_enforcing_sources ${CMAKE_CURRENT_SOURCE_DIR}/linux/access/guard.cpp ${CMAKE_CURRENT_SOURCE_DIR}/jail/landlock.cpp
    CACHE INTERNAL "")
file(GLOB_RECURSE cell_sources CONFIGURE_DEPENDS cell/*.cpp jail/*.cpp kvm/*.cpp linux/*.cpp x86/*.cpp)
list(REMOVE_ITEM cell_sources ${cordon_enforcing_sources})
add_library(cordon_cell_core STATIC ${cell_sources} x86/guest_access.S x86/host_call_entry.S)
set_source_files_properties(cell/main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(cordon_cell_core PUBLIC cordon_channel cordon_view fmt::fmt-header-only seccomp)
cordon_embed(cordon_cell_core stub ${CMAKE_CURRENT_BINARY_DIR}/stub.bin)
cordon_embed(cordon_cell_core vdso ${CMAKE_CURRENT_BINARY_DIR}/vdso.so)
cordon_embed(cordon_cell_core guest_extension ${CMAKE_CURRENT_BINARY_DIR}/_cordon.abi3.so)
cordon_embed(cordon_cell_core guest_python ${CMAKE_CURRENT_BINARY_DIR}/guest.zip)
cordon_embed(cordon_cell_core tool_command ${CMAKE_CURRENT_BINARY_DIR}/tool_command)
foreach(name action.js hooks.js package.json tools.js typescript.js)
  string(MAKE_C_IDENTIFIER node_${name} symbol)
  cordon_embed(cordon_cell_core ${symbol} guest/node/${name})
endforeach()
add_executable(cordon-cell ${cordon_enforcing_sources})
target_link_libraries(cordon-cell PRIVATE cordon_cell_core)

# cordon_embed_cell(TARGET CELL): makes CELL a static program, and links it and its hash into TARGET.
function(cordon_embed_cell target cell)
  if(NOT CMAKE_BUILD_TYPE STREQUAL Sanitize)
    target_link_options(${cell} PRIVATE -static-pie -Wl,--gc-sections)
  endif()
  set(stripped ${CMAKE_CURRENT_BINARY_DIR}/${cell}.stripped)
  add_custom_command(
    OUTPUT ${stripped} ${stripped}.hash
    COMMAND ${CMAKE_STRIP} -o ${stripped} $<TARGET_FILE:${cell}>
    COMMAND sha256sum < ${stripped} | head -c 64 > ${stripped}.hash
    DEPENDS ${cell})
  cordon_embed(${target} cell_program ${stripped})
  cordon_embed(${target} cell_hash ${stripped}.hash)
endfunction()

file(GLOB host_sources CONFIGURE_DEPENDS host/*.cpp)
add_library(cordon_vmm STATIC ${host_sources})
target_link_libraries(cordon_vmm PUBLIC cordon_channel)
cordon_embed_cell(cordon_vmm cordon-cell)
