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

# ThreadSanitizer gets only the tests that share work among threads, and sees into their kernels too.
if(TILEWRIGHT_SANITIZE MATCHES thread)
  list(FILTER tests INCLUDE REGEX "/(runtime/[^/]*|jit/threads)_test\\.cpp$")
  set(tilelib_tests "")
  list(APPEND environment "CXX=${CMAKE_CXX_COMPILER} -fsanitize=thread -g1")
endif()

function(add_test_program name)
  add_executable(${name} ${ARGN})
  tilewright_configure(${name})
  target_include_directories(${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE GTest::gmock GTest::gtest_main)
endfunction()

add_test_program(tilewright_tests ${tests})
target_link_libraries(tilewright_tests PRIVATE tilewright ${CMAKE_DL_LIBS})
target_precompile_headers(tilewright_tests PRIVATE ${TILEWRIGHT_STD_HEADERS} <gmock/gmock.h> <gtest/gtest.h>)
# Checks need no speed, and optimising their macros is most of the time that they take to build.
target_compile_options(tilewright_tests PRIVATE -O0)
add_test(NAME tilewright COMMAND tilewright_tests)
set_tests_properties(tilewright PROPERTIES ENVIRONMENT "${environment}")

# Builds tilelib's tests as generated code is built for a target with these flags (see src/jit/targets.cpp),
# and runs them if this processor can run the `probe`, one of the target's newest instructions.
function(add_tilelib_tests target probe)
  add_test_program(tilelib_${target} ${tilelib_tests})
  target_include_directories(tilelib_${target} PRIVATE ${PROJECT_SOURCE_DIR}/tilelib)
  target_compile_options(tilelib_${target} PRIVATE -O2 -fno-math-errno -fno-strict-aliasing ${ARGN})
  add_test(NAME tilelib_${target} COMMAND tilelib_${target})
  if(probe)
    list(JOIN ARGN " " CMAKE_REQUIRED_FLAGS)
    check_cxx_source_runs("int main() { asm(\"${probe}\"); }" CPU_RUNS_${target})
    if(NOT CPU_RUNS_${target})
      set_tests_properties(tilelib_${target} PROPERTIES DISABLED ON)
    endif()
  endif()
endfunction()

if(tilelib_tests)
  add_tilelib_tests(portable "")
  # A sanitizer does not see into the other targets' masked loads and stores, and the rest is common to all.
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT TILEWRIGHT_SANITIZE)
    set(avx2 -mavx2 -mfma -mf16c -mbmi -mbmi2 -mpopcnt)
    set(avx512 ${avx2} -mavx512f -mavx512dq -mavx512vl -mavx512bw)
    add_tilelib_tests(avx2 "vpaddd %ymm0, %ymm0, %ymm0" ${avx2})
    add_tilelib_tests(avx512 "vpaddb %zmm0, %zmm0, %zmm0" ${avx512})
    add_tilelib_tests(avx512_vnni "vpdpbusd %zmm0, %zmm0, %zmm0" ${avx512} -mavx512vnni)
    add_tilelib_tests(avx512_bf16 "vdpbf16ps %zmm0, %zmm0, %zmm0" ${avx512} -mavx512vnni -mavx512bf16)
    # The linter sees their code through the other three.
    set_target_properties(tilelib_avx512 tilelib_avx512_vnni PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64" AND NOT TILEWRIGHT_SANITIZE)
    # Plain NEON needs no flag, so `portable` has tested it.
    add_tilelib_tests(neon_dot "sdot v0.4s, v0.16b, v0.16b" -march=armv8.2-a+dotprod)
    add_tilelib_tests(neon_bf16 "bfdot v0.4s, v0.8h, v0.8h" -march=armv8.2-a+dotprod+bf16)
  endif()
  # The products of the widest target, for a processor that cannot run its own tests.
  if(NOT CPU_RUNS_avx512_bf16 AND NOT TILEWRIGHT_SANITIZE)
    list(FILTER tilelib_tests INCLUDE REGEX "/(matmul|widening)_test")
    add_tilelib_tests(emulated "")
    target_compile_options(tilelib_emulated PRIVATE -DTL_EMULATE_WIDE -Wno-psabi -O1)
    set_target_properties(tilelib_emulated PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  endif()
endif()
