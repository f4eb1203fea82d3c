# cordon_library(NAME [DEPENDENCY...]): a static library of every source file beneath the current folder.
function(cordon_library name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  if(sources)
    add_library(${name} STATIC ${sources})
    target_link_libraries(${name} PUBLIC ${ARGN})
  else()
    add_library(${name} INTERFACE)
    target_link_libraries(${name} INTERFACE ${ARGN})
  endif()
endfunction()

# cordon_embed(TARGET SYMBOL FILE [DEPENDENCY...]): links FILE into TARGET, for CORDON_EMBEDDED(SYMBOL).
function(cordon_embed target symbol file)
  cmake_path(ABSOLUTE_PATH file)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/embedded_${symbol}.S)
  add_custom_command(
    OUTPUT ${source}
    COMMAND ${CMAKE_COMMAND} -Dsymbol=${symbol} -Dfile=${file} -Dsource=${source}
            -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
    DEPENDS ${file} ${ARGN})
  target_sources(${target} PRIVATE ${source})
endfunction()

# cordon_archives(VARIABLE PACKAGE): a pkg-config package's libraries and all that they need. Each is the static one
# if that is installed, so that the binary starts on systems without the package.
function(cordon_archives variable package)
  pkg_check_modules(${package} REQUIRED QUIET ${package})
  set(names ${${package}_STATIC_LIBRARIES})
  list(REMOVE_ITEM names dl m pthread rt)
  foreach(name ${names})
    find_library(archive_${name} NAMES lib${name}.a ${name} REQUIRED
                 HINTS ${${package}_STATIC_LIBRARY_DIRS} ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES})
    list(APPEND archives ${archive_${name}})
  endforeach()
  set(${variable} ${archives} PARENT_SCOPE)
endfunction()
