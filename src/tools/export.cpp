#include "tools/export.h"

#include <ranges>

#include "backends/cpu/targets.h"
#include "jit/compiler.h"
#include "jit/embedded.h"
#include "support/support.h"
#include "tools/c_interface.h"

namespace tilewright::tools {
namespace {

// Best first.
std::vector<Target> find_targets(std::span<const std::string> names) {
  const std::vector<Target>& all = cpu::all_targets();
  for (const std::string& name : names) {
    if (std::ranges::count(all, name, &Target::name) == 0)
      throw ValueError(text("there is no target '", name, "'; choose from ",
                            join(all, ", ", std::mem_fn(&Target::name)), ", or cuda alone"));
  }
  std::vector<Target> found;
  for (const Target& target : std::views::reverse(all)) {
    if (!contains(names, target.name)) continue;
    found.push_back(target);
    if (!target.architecture.empty() && target.architecture != found[0].architecture)
      throw ValueError(text("the targets ", found[0].name, " and ", target.name,
                            " are for different processors; export each to a directory of its own"));
  }
  return found;
}

std::string architecture_check(const Target& best) {
  if (best.architecture.empty()) return "";
  return text("include(CheckCXXSymbolExists)\ncheck_cxx_symbol_exists(__", best.architecture,
              "__ \"\" TW_IS_", best.architecture, ")\nif(NOT TW_IS_", best.architecture,
              ")\n  message(FATAL_ERROR \"This kernel was exported for ", best.architecture,
              ", and the compiler is for another processor\")\nendif()\n\n");
}

std::string cmake_lists(const std::string& library, std::span<const ExportedCode> variants) {
  std::string out = text("cmake_minimum_required(VERSION 3.16)\nproject(", library, " LANGUAGES CXX)\n\n",
                         architecture_check(variants[0].target));
  out += R"(if(NOT CMAKE_BUILD_TYPE AND CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  set(CMAKE_BUILD_TYPE Release)
endif()
find_package(Threads REQUIRED)

add_library(${PROJECT_NAME} SHARED interface.cpp runtime.cpp)
target_include_directories(${PROJECT_NAME} PUBLIC include PRIVATE tilewright tilewright/include tilewright/src)
set_target_properties(${PROJECT_NAME} PROPERTIES CXX_STANDARD 20 CXX_STANDARD_REQUIRED ON CXX_EXTENSIONS OFF)
target_link_libraries(${PROJECT_NAME} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
# Only the C functions are visible, so several kernels can share a program. The threads of its pool never
# end, so it is never unloaded.
target_link_options(${PROJECT_NAME} PRIVATE LINKER:--version-script=tilewright-symbols.map LINKER:-z,nodelete)
# CMake would leave a $ in that option's path to the shell, so the file goes to where Ninja and Make link.
configure_file(symbols.map "${CMAKE_BINARY_DIR}/tilewright-symbols.map" COPYONLY)
configure_file(symbols.map tilewright-symbols.map COPYONLY)

# Each variant has tilelib in a namespace of its own, so that the linker cannot mix their instructions.
function(add_variant name)
  target_sources(${PROJECT_NAME} PRIVATE ${name}.cpp)
  set_source_files_properties(${name}.cpp PROPERTIES
    COMPILE_OPTIONS "${ARGN}" COMPILE_DEFINITIONS "tl=tl_${name};tilewright_kernel=${name}")
endfunction()

)";
  for (const ExportedCode& variant : variants)
    out += text("add_variant(", variant.name, " ", join(jit::code_flags(variant.target), " "), ")\n");
  return out + text("\ninstall(TARGETS ", library,
                    " LIBRARY DESTINATION lib)\ninstall(DIRECTORY include/ DESTINATION include)\n");
}

}  // namespace

std::map<std::string, std::string> export_project(const jit::Program& program,
                                                  std::span<const jit::Tuning> tunings,
                                                  std::span<const std::string> targets) {
  const std::string host = cpu::host_target().name;
  std::map<std::string, std::string> files;
  std::vector<ExportedCode> variants;
  const auto add = [&](const std::string& suffix, const Target& target, const jit::Code& code,
                       std::span<const runtime::SizeRange> sizes) {
    variants.push_back({"kernel_" + target.name + suffix, target, sizes});
    files[variants.back().name + ".cpp"] = code.source(target);
  };
  for (const Target& target : find_targets(targets.empty() ? std::span(&host, 1) : targets)) {
    for (size_t i = 0; i < tunings.size() && target.name == host; ++i)
      add(text("_tuned", i), target, *tunings[i].code, tunings[i].sizes);
    add("", target, program.code, {});
  }

  // As one translation unit, the runtime builds several times sooner.
  std::string& runtime = files["runtime.cpp"];
  for (const jit::EmbeddedFile& file : jit::embedded_files()) {
    const auto& [path, contents] = file;
    if (path.starts_with("src/runtime/cuda/")) continue;
    files[text("tilewright/", path)] =
        path.starts_with("tilelib/") ? file.for_any_directory() : text(contents);
    if (path.ends_with(".cpp")) runtime += text("#include \"tilewright/", path, "\"\n");
    if (path.ends_with("/tilewright_export.h")) files["include/tilewright_export.h"] = contents;
  }
  const CInterface interface(program, CInterface::Kind::Cpu);
  files["include/" + interface.name() + ".h"] = interface.header();
  files["interface.cpp"] = interface.source(variants);
  files["symbols.map"] = kExportedSymbols;
  files["CMakeLists.txt"] = cmake_lists(interface.name(), variants);
  return files;
}

}  // namespace tilewright::tools
