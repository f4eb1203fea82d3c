file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(cordon ${sources})
target_link_libraries(cordon PRIVATE cordon_api)
# Every system has libgcc_s, and the static one needs glibc 2.35.
target_link_options(cordon PRIVATE -static-libstdc++ -Wl,--as-needed,-z,relro,-z,now)
set_target_properties(cordon PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
cordon_embed(cordon coding_agent_policy ${PROJECT_SOURCE_DIR}/policies/coding-agent.toml)
