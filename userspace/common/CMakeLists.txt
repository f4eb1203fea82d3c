cordon_library(cordon_common cordon_base Boost::headers OpenSSL::SSL fmt::fmt-header-only nlohmann_json::nlohmann_json)
target_compile_definitions(cordon_common PUBLIC BOOST_ASIO_SEPARATE_COMPILATION BOOST_ASIO_NO_DEPRECATED
                                                BOOST_ASIO_NO_TS_EXECUTORS CORDON_VERSION="${PROJECT_VERSION}")
# It has to be the first to include toml++, whose implementation it holds.
set_source_files_properties(toml.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(CMAKE_BUILD_TYPE STREQUAL Sanitize)
  # RapidJSON 1.1 adds to a null pointer to see whether its stack has room, and never follows the sum.
  target_compile_options(cordon_common PRIVATE -fsanitize-ignorelist=${CMAKE_CURRENT_SOURCE_DIR}/sanitizer-ignores.txt)
endif()
