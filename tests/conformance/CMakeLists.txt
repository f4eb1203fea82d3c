# Cordon with its enforcement left out. Its embedded cell takes the place of the one in cordon_vmm.
add_executable(unenforced-cell unenforced_cell.cpp)
target_link_libraries(unenforced-cell PRIVATE cordon_cell_core)

add_executable(cordon-unenforced unenforced_kernel.cpp $<TARGET_OBJECTS:cordon>)
cordon_embed_cell(cordon-unenforced unenforced-cell)
target_link_libraries(cordon-unenforced PRIVATE cordon_api)
target_link_options(cordon-unenforced PRIVATE -Wl,--wrap=bpf_object__load_skeleton)
