find_package(GTest REQUIRED)

# One test program for each folder of unit/, linked to the library of the same name.
file(GLOB folders CONFIGURE_DEPENDS LIST_DIRECTORIES true RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/unit unit/*)
add_custom_target(unit_tests)
foreach(part ${folders})
  file(GLOB sources CONFIGURE_DEPENDS unit/${part}/*.cpp)
  add_executable(${part}_test ${sources})
  target_compile_options(${part}_test PRIVATE -O0 -U_FORTIFY_SOURCE)
  target_link_libraries(${part}_test PRIVATE cordon_${part} GTest::gtest_main)
  add_test(NAME ${part} COMMAND ${part}_test)
  add_dependencies(unit_tests ${part}_test)
endforeach()
target_link_libraries(enforce_test PRIVATE cordon_policy)
