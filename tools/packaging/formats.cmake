# CPack reads this once for each format. A tarball unpacks into any prefix, so it has nothing for /etc.
if(CPACK_GENERATOR STREQUAL TGZ)
  list(SUBLIST CPACK_INSTALL_CMAKE_PROJECTS 0 4 CPACK_INSTALL_CMAKE_PROJECTS)
  set(CPACK_ERROR_ON_ABSOLUTE_INSTALL_DESTINATION ON)
endif()
