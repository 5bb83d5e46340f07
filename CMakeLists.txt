cmake_minimum_required(VERSION 3.25)

file(STRINGS pyproject.toml version REGEX "^version = ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version}")
project(tilewright VERSION ${version} LANGUAGES CXX)

option(TILEWRIGHT_PYTHON "Build the Python extension" OFF)
option(TILEWRIGHT_TESTS "Build the C++ tests" OFF)
option(TILEWRIGHT_UNITY "Compile each directory as one file: a whole build is much faster, and a small one slower" ON)
set(TILEWRIGHT_SANITIZE "" CACHE STRING "What to pass to -fsanitize=, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# The hot loops are in generated code; here -O3 would only lengthen the build.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

if(TILEWRIGHT_SANITIZE)
  add_compile_options(-fsanitize=${TILEWRIGHT_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
  add_link_options(-fsanitize=${TILEWRIGHT_SANITIZE})
endif()

set(TILEWRIGHT_STD_HEADERS
    <algorithm> <array> <cmath> <cstdint> <functional> <map> <memory> <optional> <set> <span> <sstream>
    <stdexcept> <string> <string_view> <unordered_map> <variant> <vector>)

# What every target made of our own sources needs.
function(tilewright_configure target)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR})
  # The interpreter is the oracle, so it must round the same way on every processor.
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off)
  # So the private names of the files in one directory must differ.
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${TILEWRIGHT_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE path)
    # tilelib's tests share little, and only some are built for each target.
    if(NOT path MATCHES "^tests/cpp/tilelib/" AND path MATCHES "^(src|tests)/(.*)/[^/]*$")
      string(MAKE_C_IDENTIFIER ${CMAKE_MATCH_2} group)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()

include(cmake/Targets.cmake)
include(cmake/Library.cmake)
include(cmake/Install.cmake)

if(TILEWRIGHT_PYTHON)
  include(cmake/Python.cmake)
endif()

if(TILEWRIGHT_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
