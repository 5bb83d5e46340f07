# The static library: the compiler and the runtime.

set(patterns support ir frontend interpreter passes backends jit runtime tools)
list(TRANSFORM patterns REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/\\0/*.cpp")
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})

set(routines ${PROJECT_SOURCE_DIR}/src/backends/cpu/routine_table.cpp)
list(REMOVE_ITEM sources ${routines})

file(GLOB_RECURSE digested CONFIGURE_DEPENDS include/*.h include/*.def src/*.h src/*.cpp src/*.inc src/*.def src/*.py tilelib/*.h)
set(embedded ${PROJECT_BINARY_DIR}/embedded.cpp)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} "-DFILES=${digested}" -DOUTPUT=${embedded}
          -DVERSION=${PROJECT_VERSION} -P ${CMAKE_CURRENT_LIST_DIR}/Embed.cmake
  DEPENDS ${digested} ${CMAKE_CURRENT_LIST_DIR}/Embed.cmake
  COMMENT "Embedding tilelib and the runtime"
  VERBATIM)
set_source_files_properties(${embedded} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)

find_package(Threads REQUIRED)

add_library(tilewright STATIC ${sources} ${embedded})
add_library(tilewright::tilewright ALIAS tilewright)
tilewright_configure(tilewright)
target_compile_features(tilewright PUBLIC cxx_std_20)
target_compile_options(tilewright PRIVATE -fno-semantic-interposition)
target_include_directories(tilewright PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(tilewright PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_precompile_headers(tilewright PRIVATE ${TILEWRIGHT_STD_HEADERS})

# tilelib's large routines, for each target that is worth the time. Each has tilelib in a namespace of its own,
# so that the linker cannot mix their instructions. Any other target compiles them at their first use.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(prebuilt avx2 avx512)
else()
  set(prebuilt portable)
endif()
if(NOT CMAKE_BUILD_TYPE MATCHES "^(Release|RelWithDebInfo|MinSizeRel)$")
  set(prebuilt)
endif()
foreach(target IN LISTS prebuilt)
  add_library(routines_${target} OBJECT ${routines})
  tilewright_configure(routines_${target})
  set_target_properties(routines_${target} PROPERTIES UNITY_BUILD OFF)
  target_compile_options(routines_${target} PRIVATE -fno-math-errno -fno-strict-aliasing -fno-tree-vectorize
                         $<$<CXX_COMPILER_ID:GNU>:--param=max-rtl-if-conversion-insns=1> ${TILEWRIGHT_FLAGS_${target}})
  target_compile_definitions(routines_${target} PRIVATE tl=tl_prebuilt_${target} TW_TABLE=${target}_routines)
  target_sources(tilewright PRIVATE $<TARGET_OBJECTS:routines_${target}>)
  set_property(SOURCE src/backends/cpu/routines.cpp APPEND PROPERTY COMPILE_DEFINITIONS TW_PREBUILT_${target})
endforeach()
