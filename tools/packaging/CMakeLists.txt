set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME program)
install(TARGETS cordon)
install(CODE [[
  string(RANDOM name)
  set(pages ${CMAKE_CURRENT_BINARY_DIR}/man-${name})
  execute_process(COMMAND $<TARGET_FILE:cordon> write-man-pages ${pages} COMMAND_ERROR_IS_FATAL ANY)
  execute_process(COMMAND gzip -9nr ${pages} COMMAND_ERROR_IS_FATAL ANY)
  file(INSTALL ${pages}/ DESTINATION ${CMAKE_INSTALL_PREFIX}/share/man/man1)
  file(REMOVE_RECURSE ${pages})
]])
install(FILES cordon.service DESTINATION lib/systemd/system)
install(FILES cordon.sysusers DESTINATION lib/sysusers.d RENAME cordon.conf)
install(FILES completions/cordon.bash DESTINATION share/bash-completion/completions RENAME cordon)
install(FILES completions/cordon.zsh DESTINATION share/zsh/vendor-completions RENAME _cordon)
install(FILES completions/cordon.fish DESTINATION share/fish/vendor_completions.d)
install(FILES cordon.toml DESTINATION share/cordon)
install(DIRECTORY apparmor ${PROJECT_SOURCE_DIR}/policies DESTINATION share/cordon)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs DESTINATION share/doc/cordon)
install(FILES ${PROJECT_SOURCE_DIR}/README.md DESTINATION share/doc/cordon OPTIONAL)

# Outside the prefix, so only the package has these unless they are asked for by name.
install(FILES cordon.toml DESTINATION /etc/cordon COMPONENT configuration EXCLUDE_FROM_ALL)
install(DIRECTORY DESTINATION /etc/cordon/ceiling.d COMPONENT configuration EXCLUDE_FROM_ALL)

set(CPACK_GENERATOR DEB RPM TGZ)
set(CPACK_PROJECT_CONFIG_FILE ${CMAKE_CURRENT_SOURCE_DIR}/formats.cmake)
set(CPACK_PACKAGE_FILE_NAME cordon-${PROJECT_VERSION}-linux-x86_64)
set(CPACK_INSTALL_CMAKE_PROJECTS "${PROJECT_BINARY_DIR};cordon;program;/;${PROJECT_BINARY_DIR};cordon;configuration;/")
set(CPACK_PACKAGE_CONTACT "The Cordon project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Runs each agent action in a fresh KVM guest, under a deny-by-default policy")
set(CPACK_PACKAGE_DESCRIPTION "An action reaches only the files, hosts and tools that a TOML policy grants.
Each refusal is logged with the id of the tool call that carried the code.")
set(CPACK_STRIP_FILES ON)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "ca-certificates, libcurl4, libssl3, python3")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "nodejs, node-typescript")
file(GLOB CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_SOURCE_DIR}/debian/*)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

set(CPACK_RPM_FILE_NAME RPM-DEFAULT)
set(CPACK_RPM_PACKAGE_DESCRIPTION ${CPACK_PACKAGE_DESCRIPTION})
set(CPACK_RPM_SPEC_MORE_DEFINE "%define _build_id_links none")
set(CPACK_PACKAGE_RELOCATABLE OFF)
# By their files, since the packages that provide them vary.
set(CPACK_RPM_PACKAGE_REQUIRES "ca-certificates, libcurl.so.4()(64bit), libssl.so.3()(64bit), python3")
set(CPACK_RPM_PACKAGE_REQUIRES_POST shadow-utils)
set(CPACK_RPM_PACKAGE_SUGGESTS nodejs)
set(CPACK_RPM_USER_FILELIST "%config(noreplace) /etc/cordon/cordon.toml")
set(CPACK_RPM_POST_INSTALL_SCRIPT_FILE ${CMAKE_CURRENT_SOURCE_DIR}/rpm/post)
set(CPACK_RPM_PRE_UNINSTALL_SCRIPT_FILE ${CMAKE_CURRENT_SOURCE_DIR}/rpm/preun)
set(CPACK_RPM_POST_UNINSTALL_SCRIPT_FILE ${CMAKE_CURRENT_SOURCE_DIR}/rpm/postun)
# Other packages own these, and rpm refuses a second owner whose mode differs.
set(CPACK_RPM_EXCLUDE_FROM_AUTO_FILELIST_ADDITION
    /usr/lib/systemd /usr/lib/systemd/system /usr/lib/sysusers.d /usr/share/man /usr/share/man/man1
    /usr/share/bash-completion /usr/share/bash-completion/completions /usr/share/fish
    /usr/share/fish/vendor_completions.d /usr/share/zsh)
include(CPack)
