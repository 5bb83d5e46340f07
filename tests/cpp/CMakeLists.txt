include(CheckCXXSourceRuns)
include(FetchContent)

set(INSTALL_GTEST OFF)
FetchContent_Declare(
  googletest
  GIT_REPOSITORY https://github.com/google/googletest.git
  GIT_TAG v1.15.2
  GIT_SHALLOW ON
  FIND_PACKAGE_ARGS NAMES GTest COMPONENTS GTest GMock)
FetchContent_MakeAvailable(googletest)

file(GLOB_RECURSE tests CONFIGURE_DEPENDS *_test.cpp)
file(GLOB_RECURSE tilelib_tests CONFIGURE_DEPENDS tilelib/*_test.cpp)
list(REMOVE_ITEM tests ${tilelib_tests} "")
set(environment TILEWRIGHT_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)

function(add_test_program name)
  add_executable(${name} ${ARGN})
  tilewright_configure(${name})
  target_include_directories(${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE GTest::gmock GTest::gtest_main)
endfunction()

function(add_library_tests name)
  add_test_program(${name}_tests ${ARGN})
  target_link_libraries(${name}_tests PRIVATE tilewright ${CMAKE_DL_LIBS})
  target_precompile_headers(${name}_tests PRIVATE ${TILEWRIGHT_STD_HEADERS} <gmock/gmock.h> <gtest/gtest.h>)
  # Checks need no speed, and optimising their macros is most of the time that they take to build.
  target_compile_options(${name}_tests PRIVATE -O0)
  add_test(NAME ${name} COMMAND ${name}_tests)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${environment}")
endfunction()

add_library_tests(tilewright ${tests})

# manual_test.cpp includes the statements in the blocks of the C++ page.
set(page ${PROJECT_SOURCE_DIR}/docs/cpp.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page})
file(READ ${page} manual)
string(REGEX MATCH "```cpp\n#include[^\n]*\n([^`]*)```.*```cpp\n([^`]*)```" found "${manual}")
set(indexer "${CMAKE_MATCH_1}")
set(loop "${CMAKE_MATCH_2}")
file(CONFIGURE OUTPUT manual/indexer.inc CONTENT "@indexer@" @ONLY)
file(CONFIGURE OUTPUT manual/loop.inc CONTENT "@loop@" @ONLY)
target_include_directories(tilewright_tests PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

# ThreadSanitizer gets the tests that share work among threads, and sees into their kernels too. Only the code
# that threads share is built again for it; those objects take the place of the library's own.
if(NOT TILEWRIGHT_SANITIZE)
  list(FILTER tests INCLUDE REGEX "/(runtime/[^/]*|jit/threads)_test\\.cpp$")
  file(GLOB shared CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/runtime/*.cpp ${PROJECT_SOURCE_DIR}/src/support/*.cpp
       ${PROJECT_SOURCE_DIR}/src/jit/*.cpp)
  list(APPEND environment "CXX=${CMAKE_CXX_COMPILER} -fsanitize=thread -g1")
  add_library_tests(threads ${tests} ${shared})
  target_compile_options(threads_tests PRIVATE -fsanitize=thread -g1)
  target_link_options(threads_tests PRIVATE -fsanitize=thread)
  set_target_properties(threads_tests PROPERTIES EXCLUDE_FROM_ALL ON EXPORT_COMPILE_COMMANDS OFF)
endif()

# Builds these of tilelib's tests as generated code is built for a target with these flags (see
# src/backends/cpu/targets.cpp), if this processor can run the `probe`, one of the target's newest instructions.
function(add_tilelib_tests target sources probe)
  add_test_program(tilelib_${target} ${sources})
  target_include_directories(tilelib_${target} PRIVATE ${PROJECT_SOURCE_DIR}/tilelib ${PROJECT_SOURCE_DIR}/include)
  target_compile_options(tilelib_${target} PRIVATE -O2 -fno-math-errno -fno-strict-aliasing ${ARGN})
  add_test(NAME tilelib_${target} COMMAND tilelib_${target})
  if(probe)
    list(JOIN ARGN " " CMAKE_REQUIRED_FLAGS)
    check_cxx_source_runs("int main() { asm(\"${probe}\"); }" CPU_RUNS_${target})
    if(NOT CPU_RUNS_${target})
      set_tests_properties(tilelib_${target} PROPERTIES DISABLED ON)
      set_target_properties(tilelib_${target} PROPERTIES EXCLUDE_FROM_ALL ON)
    endif()
  endif()
endfunction()

add_custom_target(tilelib_long)
function(leave_to_long_run name)
  set_target_properties(${name} PROPERTIES EXCLUDE_FROM_ALL ON)
  set_tests_properties(${name} PROPERTIES LABELS long)
  add_dependencies(tilelib_long ${name})
endfunction()

# Targets of one width differ only in their products.
set(product_tests ${tilelib_tests})
list(FILTER product_tests INCLUDE REGEX "/(matmul|widening)_test")

add_tilelib_tests(portable "${tilelib_tests}" "")
if(TILEWRIGHT_SANITIZE)
  # A sanitizer does not see into the other targets' masked loads and stores, and the rest is common to all.
  target_compile_options(tilelib_portable PRIVATE -O1)
  return()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 ${TILEWRIGHT_FLAGS_avx2})
  set(avx512 ${TILEWRIGHT_FLAGS_avx512})
  add_tilelib_tests(avx2 "${tilelib_tests}" "vpaddd %ymm0, %ymm0, %ymm0" ${avx2})
  add_tilelib_tests(avx512 "${tilelib_tests}" "vpaddb %zmm0, %zmm0, %zmm0" ${avx512})
  add_tilelib_tests(avx512_bf16 "${product_tests}" "vdpbf16ps %zmm0, %zmm0, %zmm0" ${avx512} -mavx512vnni -mavx512bf16)
  # Its integer products are those of the last, and its others those of the one before.
  add_tilelib_tests(avx512_vnni "${product_tests}" "vpdpbusd %zmm0, %zmm0, %zmm0" ${avx512} -mavx512vnni)
  # The linter sees their code through the others.
  set_target_properties(tilelib_avx512 tilelib_avx512_vnni PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  if(CPU_RUNS_avx512_bf16)
    leave_to_long_run(tilelib_avx512_vnni)
  endif()
  # Here CI runs it under the sanitizers instead.
  leave_to_long_run(tilelib_portable)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # Plain NEON needs no flag, so `portable` has tested it.
  add_tilelib_tests(neon_dot "${product_tests}" "sdot v0.4s, v0.16b, v0.16b" -march=armv8.2-a+dotprod)
  add_tilelib_tests(neon_bf16 "${tilelib_tests}" "bfdot v0.4s, v0.8h, v0.8h" -march=armv8.2-a+dotprod+bf16)
endif()
# The products of the widest target, for a processor that cannot run its own tests.
if(NOT CPU_RUNS_avx512_bf16)
  add_tilelib_tests(emulated "${product_tests}" "")
  target_compile_options(tilelib_emulated PRIVATE -DTL_EMULATE_WIDE -Wno-psabi -O1)
  set_target_properties(tilelib_emulated PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()
