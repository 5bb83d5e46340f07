#include "backends/device/tilelang/emit.h"

#include <set>

#include "backends/device/tilelang/launcher.h"
#include "support/float_mode.h"
#include "support/hash.h"

namespace tilewright::tilelang {
namespace {

bool is_word(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

void add_words(std::string_view source, std::set<std::string_view>& words) {
  for (auto first = source.begin(); (first = std::find_if(first, source.end(), is_word)) != source.end();) {
    const auto last = std::find_if_not(first, source.end(), is_word);
    words.emplace(first, last);
    first = last;
  }
}

// A library file is definitions with two blank lines between them, after its docstring and imports.
std::vector<std::string_view> definitions(std::string_view file) {
  constexpr std::string_view kGap = "\n\n\n";
  std::vector<std::string_view> all;
  for (size_t at = file.find(kGap); at != std::string_view::npos;) {
    const size_t first = at + kGap.size();
    at = file.find(kGap, first);
    all.push_back(file.substr(first, std::min(at, file.size() - 1) - first));
  }
  return all;
}

std::string_view defined_name(std::string_view definition) {
  const size_t keyword = definition.starts_with('_') ? std::string_view::npos : definition.find("def ");
  const auto first = definition.begin() + (keyword == std::string_view::npos ? 0 : keyword + 4);
  return {first, std::find_if_not(first, definition.end(), is_word)};
}

// The definitions that `source` needs. Each uses only those before it.
std::string helpers(const std::vector<std::string_view>& files, std::string_view source) {
  std::set<std::string_view> words;
  add_words(source, words);
  std::string out;
  for (auto file = files.rbegin(); file != files.rend(); ++file) {
    const std::vector<std::string_view> all = definitions(library_file(*file));
    for (auto definition = all.rbegin(); definition != all.rend(); ++definition) {
      if (!words.contains(defined_name(*definition))) continue;
      add_words(*definition, words);
      out = text(*definition, "\n\n\n", out);
    }
  }
  return out;
}

// What a user may want to change.
std::string settings(const Target& target) {
  if (device_of(target).has_threads) return "DEVICE = \"cuda\"\nTARGET = \"cuda\"\n";
  return text("DEVICE = \"npu\"\nTARGET = \"ascendc\"  # or \"pto\"\nPLATFORM = \"A", target.name.back(),
              "\"\nCORES = ", target.cores, "  # matrix cores; any number gives the same results\n");
}

Module module_of(const ir::Function& function, const runtime::Signature& signature, const Target& target) {
  Module module{function, target};
  auto array = function.arguments.begin();
  for (const runtime::Parameter& parameter : signature.parameters) {
    if (parameter.kind == runtime::Parameter::Kind::Float) module.floats.insert(*array);
    if (parameter.kind != runtime::Parameter::Kind::Integer) ++array;
  }
  return module;
}

}  // namespace

std::string emit(const ir::Function& function, const runtime::Signature& signature, const Target& target) {
  const DefaultFloatMode ieee;
  const Module module = module_of(function, signature, target);
  const Launcher launcher = write_launcher(module, signature);
  const std::string own =
      join(launcher.stages, "", [](const std::string& stage) { return stage + "\n\n"; }) + launcher.source;
  return text("\"\"\"", launcher.name, " for ", target.name,
              ", written by Tilewright. The launcher is at the end.\"\"\"\n\n",
              "import functools\n\nimport tilelang\nimport tilelang.language as T\nimport torch\n\n",
              "__all__ = [", string_literal(launcher.name), "]\n\n", settings(target), "\n\n",
              device_of(target).has_threads ? helpers({"launcher", "arithmetic", "cuda", "ordering"}, own)
                                            : helpers({"launcher", "ascend"}, own),
              own);
}

CudaSources emit_for_export(const ir::Function& function, const runtime::Signature& signature,
                            const Target& target, const std::string& library) {
  const DefaultFloatMode ieee;
  const Module module = module_of(function, signature, target);
  const Launcher launcher = write_cuda_launcher(module, signature);
  const Launcher wrapper = write_wrapper(module, signature, library);
  const std::string source = emit(function, signature, target);
  const std::string digest = Hash().add(source).add(launcher.source).add(wrapper.source).hex();
  return {.module = source,
          .stages = length(launcher.stages),
          .launcher = launcher.source,
          .wrapper =
              text("\"\"\"", wrapper.name, " on PyTorch's tensors, written by Tilewright. It is at the end.",
                   "\"\"\"\n\nimport ctypes\nimport functools\nimport pathlib\n\nimport torch\n\n",
                   "__all__ = [", string_literal(wrapper.name), "]\n\nDEVICE = \"cuda\"\nDIGEST = \"", digest,
                   "\"\n\n\n", helpers({"launcher", "wrapper"}, wrapper.source), wrapper.source),
          .digest = digest};
}

}  // namespace tilewright::tilelang
