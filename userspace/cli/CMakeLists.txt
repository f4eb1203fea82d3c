file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)

execute_process(COMMAND ${CMAKE_NM} --dynamic --defined-only ${OPENSSL_SSL_LIBRARY} ${OPENSSL_CRYPTO_LIBRARY}
                OUTPUT_VARIABLE exports COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " T [A-Za-z0-9_]+" openssl_functions "${exports}")
list(TRANSFORM openssl_functions REPLACE " T " "")
list(REMOVE_DUPLICATES openssl_functions)
list(JOIN openssl_functions ", " openssl_functions)
configure_file(lazy_openssl.S.in lazy_openssl.S @ONLY)

add_executable(cordon ${sources} ${CMAKE_CURRENT_BINARY_DIR}/lazy_openssl.S)
target_link_libraries(cordon PRIVATE cordon_api)
# Every system has libgcc_s, and the static one needs glibc 2.35.
target_link_options(cordon PRIVATE -static-libstdc++ -Wl,--as-needed,--gc-sections,-z,relro,-z,now)
set_target_properties(cordon PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
cordon_embed(cordon coding_agent_policy ${PROJECT_SOURCE_DIR}/policies/coding-agent.toml)
