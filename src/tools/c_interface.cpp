#include "tools/c_interface.h"

#include <filesystem>
#include <iomanip>

#include "backends/reserved.h"
#include "interpreter/failure.h"
#include "support/hash.h"
#include "support/support.h"

namespace tilewright::tools {
namespace {

using runtime::Dimension;
using runtime::Parameter;

// Different for different kernels, and short enough for the name of a file. What does not survive in it as
// text is told apart by a hash, which must never change: programs are linked against these names.
std::string library_name(const std::string& kernel) {
  constexpr size_t kLongest = 200;
  constexpr size_t kHashDigits = 8;
  constexpr std::string_view kPlain = "_0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  if (kernel == "<lambda>") return "tw_lambda";
  if (kernel.size() <= kLongest && kernel.find_first_not_of(kPlain) == std::string::npos)
    return "tw_" + kernel;
  std::string name = "tw_";
  for (const char c : kernel.substr(0, kLongest)) {
    const char kept = contains(kPlain, c) ? c : '_';
    if (kept != '_' || !name.ends_with('_')) name += kept;
  }
  if (!name.ends_with('_')) name += '_';
  return name + Hash().add(kernel).hex().substr(Hash::kDigits - kHashDigits);
}

// Any bytes, as a string literal.
std::string literal(std::string_view content) {
  std::string out = "\"";
  for (const unsigned char c : content) {
    const bool is_plain = c >= ' ' && c <= '~' && c != '"' && c != '\\' && c != '?';
    out += is_plain ? text(c) : text('\\', std::oct, std::setw(3), std::setfill('0'), +c);
  }
  return out + '"';
}

// Without the directories of the machine that exported it.
std::string place(const ir::Location& location) {
  return literal(suffix({std::filesystem::path(location.file).filename(), location.line}));
}

std::string expression(const Index& index) {
  return ir::format(index, ir::Syntax::Cpp,
                    [](const ir::Atom& symbol) { return text("slots[", symbol.id, "]"); });
}

std::string enumerator(DType dtype) { return text("DType{", static_cast<int>(dtype), " /* ", dtype, " */}"); }

std::string initialiser(const Parameter& parameter) {
  constexpr std::array kKinds{"Tensor", "Integer", "Float"};
  const auto dimension = [](const Dimension& dim) {
    return text("{", literal(dim.name), ", ", dim.size, ", ", dim.size_slot, ", ", dim.stride_slot, "}");
  };
  return text("{Parameter::Kind::", kKinds.at(static_cast<size_t>(parameter.kind)), ", ",
              literal(parameter.name), ", ", enumerator(parameter.dtype), ", {",
              join(parameter.dims, ", ", dimension), "}, ", parameter.written ? "true" : "false", ", ",
              parameter.slot, "}");
}

std::string initialiser(const ExportedCode& variant) {
  const auto range = [](const runtime::SizeRange& r) {
    return text("{", r.slot, ", ", r.low, ", ", r.high, "}");
  };
  return text("{", literal(variant.target.name), ", {", join(variant.sizes, ", ", range), "}, ", variant.name,
              "}");
}

}  // namespace

CInterface::CInterface(const jit::Program& program)
    : program_(program), name_(library_name(program.function.name)) {
  // Standard headers make macros of these, and of names in capitals.
  ir::Names names([](const std::string& name) {
    constexpr std::array<std::string_view, 7> kMacros{"complex", "errno", "int64_t", "noreturn",
                                                      "stderr",  "stdin", "stdout"};
    return tilewright::is_reserved(name) || contains(kMacros, name) ||
           (name[0] < 'a' && !name.ends_with('_'));
  });
  for (const Parameter& parameter : program.signature.parameters)
    names_.push_back(names.fresh(parameter.name));
  for (const ir::Value& result : program.function.results)
    names_.push_back(names.fresh(result->name.empty() ? "result" : result->name));
}

std::string CInterface::prototype(bool of_shapes, std::span<const std::string> names) const {
  constexpr std::array kTypes{"const DLTensor* ", "int64_t ", "double "};
  std::vector<std::string> parts;
  parts.reserve(names.size());
  for (const Parameter& parameter : program_.signature.parameters)
    parts.push_back(kTypes.at(static_cast<size_t>(parameter.kind)) + names[parts.size()]);
  while (parts.size() < names.size())
    parts.push_back((of_shapes ? "int64_t* " : "const DLTensor* ") + names[parts.size()]);
  return text("int ", name_, of_shapes ? "_shapes(" : "(", parts.empty() ? "void" : join(parts), ")");
}

std::string CInterface::describe_arguments() const {
  ir::Names symbols;
  const auto shape = [&](const ir::Value& array) {
    const auto size = [&](const Index& index) {
      return ir::format(index, ir::Syntax::Python,
                        [&](const ir::Atom& symbol) { return symbols.of(symbol); });
    };
    return text(array->dtype, " [", join(array->shape, ", ", size), "]");
  };
  std::string out;
  auto name = names_.begin();
  auto array = program_.function.arguments.begin();
  for (const Parameter& parameter : program_.signature.parameters) {
    if (parameter.kind == Parameter::Kind::Tensor) {
      out += text(" *   ", *name, ": ", shape(*array));
      for (int axis = 0; axis < length(parameter.dims); ++axis) {
        if ((*array)->strides[axis] == 1) out += text(", with stride 1 along axis ", axis);
      }
      out += parameter.written ? "; it is written\n" : "\n";
    }
    if (parameter.kind != Parameter::Kind::Integer) ++array;
    ++name;
  }
  for (const ir::Value& result : program_.function.results)
    out += text(" *   ", *name++, ": ", shape(result), ", row-major; a result, in memory of yours\n");
  return out;
}

std::string CInterface::header() const {
  return text(
      "/* Generated by Tilewright. */\n#pragma once\n\n#include \"tilewright_export.h\"\n\n#ifdef "
      "__cplusplus\nextern \"C\" {\n#endif\n\n",
      "/* Runs the kernel, and returns TW_OK or another status. Any number of threads may call at once.\n "
      "*\n",
      describe_arguments(), " */\n", prototype(false, names_), ";\n\n",
      "/* Writes the shape of each result for these arguments, unless its pointer is null. Reads no data. "
      "*/\n",
      prototype(true, names_), ";\n\n", "/* Why this thread's last call failed. */\nconst char* ", name_,
      "_error(void);\n\n",
      "/* How many threads a call may use; by default OMP_NUM_THREADS, or else all that the process may run "
      "on.\n * Results do not depend on it. */\nint ",
      name_, "_set_num_threads(int count);\n\n", "#ifdef __cplusplus\n}\n#endif\n");
}

std::string CInterface::shapes_function() const {
  std::string out = "std::vector<Extents> shapes_of([[maybe_unused]] std::span<const int64_t> slots) {\n";
  const auto part = Match{[](const std::string& words) { return literal(words); },
                          [](const Index& index) { return expression(index); }};
  for (const auto& [at_most_zero, message, location, is_overflow] : program_.function.requirements) {
    out += text("  if (", expression(at_most_zero), " > 0) throw ValueError(text(",
                join(message, "", [&](const auto& p) { return std::visit(part, p) + ", "; }), place(location),
                "));\n");
  }
  for (const auto& [shape, location] : program_.shapes)
    out += text("  check_elements({", join(shape, ", ", expression), "}, ", place(location), ");\n");
  const auto extents = [](const ir::Value& result) {
    return text("Extents{", join(result->shape, ", ", expression), "}");
  };
  return out + text("  return {", join(program_.function.results, ", ", extents), "};\n}\n\n");
}

std::string CInterface::raise_function() const {
  std::string out = "void raise_failure(const Failure& failure) {\n  switch (failure.number) {\n";
  const auto part = Match{[](const std::string& words) { return literal(words); },
                          [](int position) { return text("failure.values[", position, "]"); }};
  int number = 0;
  for (const auto& [is_index_error, message, location, is_overflow] : program_.function.failures) {
    out += text("    case ", number++, ": throw ", is_index_error ? "IndexError" : "ValueError", "(text(",
                join(message, "", [&](const auto& p) { return std::visit(part, p) + ", "; }), place(location),
                "));\n");
  }
  return out + "    default: internal_error(\"an unknown failure\");\n  }\n}\n\n";
}

std::string CInterface::source(std::span<const ExportedCode> variants) const {
  const runtime::Signature& signature = program_.signature;
  const size_t inputs = signature.parameters.size();
  std::string out = text("// Generated by Tilewright.\n#include \"", name_,
                         ".h\"\n\n#include \"runtime/exported.h\"\n#include \"support/support.h\"\n#include "
                         "\"tilelib/scalar.h\"\n\n");
  for (const ExportedCode& variant : variants)
    out += text("extern \"C\" bool ", variant.name, "(tl::Runtime*, void* const*, const tl::index*);\n");
  out += "\nnamespace {\n\nusing namespace tilewright;\nusing namespace tilewright::runtime;\n\n" +
         shapes_function() + raise_function();

  std::vector<std::string> results;
  results.reserve(signature.results);
  for (const ir::Value& result : program_.function.results)
    results.push_back(
        text("{", literal(names_[inputs + results.size()]), ", ", enumerator(result->dtype), "}"));
  const auto row = [](const auto& item) { return "\n          " + initialiser(item) + ","; };
  out += text("const Exported& exported() {\n  static const Exported kernel{\n      .signature = {",
              literal(signature.name), ", {", join(signature.parameters, "", row), "\n      }, {",
              join(signature.integers), "}, ", signature.results, "},\n      .results = {", join(results),
              "},\n      .variants = {", join(variants, "", row),
              "\n      },\n      .shapes_of = shapes_of,\n      .raise = raise_failure};\n  return "
              "kernel;\n}\n\n}  // namespace\n\n");

  std::vector<std::string> numbered(names_.size());
  for (size_t i = 0; i < numbered.size(); ++i) numbered[i] = text("a", i);
  const std::string lists = text("({", join(std::span(numbered).first(inputs)), "}, {",
                                 join(std::span(numbered).subspan(inputs)), "});\n}\n\n");
  out += prototype(false, numbered) + " {\n  return exported().call" + lists;
  out += prototype(true, numbered) + " {\n  return exported().find_shapes" + lists;
  return out + text("const char* ", name_, "_error() { return last_error(); }\n\nint ", name_,
                    "_set_num_threads(int count) { return set_threads(count); }\n");
}

}  // namespace tilewright::tools
