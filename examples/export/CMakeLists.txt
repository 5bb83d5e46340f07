# tilewright export indexer.py:indexer kernel
# cmake -B build -DCMAKE_BUILD_TYPE=Release && cmake --build build && build/indexer
cmake_minimum_required(VERSION 3.16)
project(indexer LANGUAGES C)

if(NOT EXISTS "${PROJECT_SOURCE_DIR}/kernel/CMakeLists.txt")
  message(FATAL_ERROR "Export the kernel first: tilewright export indexer.py:indexer kernel")
endif()
add_subdirectory(kernel)

add_executable(indexer main.c)
set_target_properties(indexer PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_link_libraries(indexer PRIVATE tw_indexer m)
