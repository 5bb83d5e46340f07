#include "tools/cuda_export.h"

#include "backends/device/targets.h"
#include "backends/device/tilelang/emit.h"
#include "jit/embedded.h"
#include "passes/pipeline.h"
#include "support/support.h"
#include "tools/c_interface.h"

namespace tilewright::tools {
namespace {

constexpr std::string_view kCudaFlags = "-gencode=arch=compute_90a,code=sm_90a --expt-relaxed-constexpr -w";
constexpr std::array kCudaIncludes{"tilewright", "tilewright/include", "tilewright/src", "third_party"};

constexpr std::string_view kCudaRuntime = R"(#include "runtime/binding.cpp"
#include "runtime/exported.cpp"
#include "runtime/extents.cpp"
#include "runtime/overlap.cpp"
#include "runtime/partial_binding.cpp"
#include "support/dtype.cpp"
)";

// Adds those of our files that `source` includes, and what those include.
void add_included(std::string_view source, std::map<std::string, std::string>& files) {
  constexpr std::string_view kInclude = "#include \"";
  for (size_t at = 0; (at = source.find(kInclude, at)) != std::string_view::npos;) {
    at += kInclude.size();
    const std::string name = text("/", source.substr(at, source.find('"', at) - at));
    for (const auto& [path, contents] : jit::embedded_files()) {
      const std::string place = text("tilewright/", path);
      if (place.ends_with(name) && files.try_emplace(place, contents).second) add_included(contents, files);
    }
  }
}

std::string nvcc_options(const std::string& library) {
  return text("-std=c++20 -O2 ", kCudaFlags, "\n-Iinclude",
              join(kCudaIncludes, "", [](const char* folder) { return text(" -I", folder); }),
              "\n-shared -Xcompiler=-fPIC -Xlinker=--version-script=symbols.map,--no-undefined --threads=0\n",
              "kernels.cu interface.cpp runtime.cpp -o lib", library, ".so\n");
}

std::string cuda_cmake_lists(const std::string& library) {
  return text("cmake_minimum_required(VERSION 3.25.2)\nproject(", library, R"( LANGUAGES CXX CUDA)

if(NOT CMAKE_BUILD_TYPE AND CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  set(CMAKE_BUILD_TYPE Release)
endif()

add_library(${PROJECT_NAME} SHARED kernels.cu interface.cpp runtime.cpp)
target_include_directories(${PROJECT_NAME} PUBLIC include
  PRIVATE )",
              join(kCudaIncludes, " "), R"( ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
set_target_properties(${PROJECT_NAME} PROPERTIES CXX_STANDARD 20 CUDA_STANDARD 20 CUDA_ARCHITECTURES OFF)
set(flags )",
              kCudaFlags, R"()
set_source_files_properties(kernels.cu PROPERTIES COMPILE_OPTIONS "${flags}")
# Only the C functions are visible, so several kernels can share a program.
target_link_options(${PROJECT_NAME} PRIVATE LINKER:--version-script=tilewright-symbols.map)
# CMake would leave a $ in that option's path to the shell, so the file goes to where Ninja and Make link.
configure_file(symbols.map "${CMAKE_BINARY_DIR}/tilewright-symbols.map" COPYONLY)
configure_file(symbols.map tilewright-symbols.map COPYONLY)

install(TARGETS ${PROJECT_NAME} LIBRARY DESTINATION lib)
install(DIRECTORY include/ DESTINATION include)
)");
}

}  // namespace

CudaProject export_cuda_project(const jit::Program& program, const passes::Settings& settings,
                                const std::string& suffix) {
  const Target& target = device::find_target("cuda");
  const CInterface interface(program, CInterface::Kind::Cuda, suffix);
  const std::string& library = interface.name();
  const ir::Function lowered = passes::lower(program.function, target, {.settings = settings});
  tilelang::CudaSources sources = tilelang::emit_for_export(lowered, program.signature, target, library);

  std::map<std::string, std::string> files;
  const std::string source = interface.source(sources);
  add_included(text(source, kCudaRuntime), files);
  files["runtime.cpp"] = kCudaRuntime;
  files["interface.cpp"] = source;
  files["include/tilewright_export.h"] = files.at("tilewright/src/runtime/tilewright_export.h");
  files["include/" + library + ".h"] = interface.header();
  files[library + "_torch.py"] = std::move(sources.wrapper);
  files["symbols.map"] = kExportedSymbols;
  files["nvcc.options"] = nvcc_options(library);
  files["CMakeLists.txt"] = cuda_cmake_lists(library);
  return {library, std::move(sources.module), std::move(files)};
}

}  // namespace tilewright::tools
