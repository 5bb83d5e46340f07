# The static library: the compiler and the runtime.

set(patterns support ir frontend interpreter passes codegen jit runtime tools)
list(TRANSFORM patterns REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/\\0/*.cpp")
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})

file(GLOB_RECURSE digested CONFIGURE_DEPENDS include/*.h include/*.def src/*.h src/*.cpp src/*.inc src/*.def src/*.py tilelib/*.h)
set(embedded ${PROJECT_BINARY_DIR}/embedded.cpp)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} "-DFILES=${digested}" -DOUTPUT=${embedded}
          -P ${CMAKE_CURRENT_LIST_DIR}/Embed.cmake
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
