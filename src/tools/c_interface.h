// The C functions of an exported kernel: their header, and their source over runtime/exported.h.
#pragma once

#include "backends/device/tilelang/emit.h"
#include "jit/program.h"

namespace tilewright::tools {

struct ExportedCode {
  std::string name;  // of its file and its entry point
  Target target;
  std::span<const runtime::SizeRange> sizes;
};

// A linker's version script.
inline constexpr std::string_view kExportedSymbols = "{\n  global: tw_*;\n  local: *;\n};\n";

class CInterface {
 public:
  enum class Kind : uint8_t { Cpu, Cuda };

  CInterface(const jit::Program& program, Kind kind, const std::string& suffix = "");

  // Of the library, its header and its main function. The others start with it.
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] std::string header() const;
  [[nodiscard]] std::string source(std::span<const ExportedCode> variants) const;
  [[nodiscard]] std::string source(const tilelang::CudaSources& cuda) const;

 private:
  [[nodiscard]] std::string prototype(bool of_shapes, std::span<const std::string> names) const;
  [[nodiscard]] std::string describe_arguments() const;
  [[nodiscard]] std::string shapes_function() const;
  [[nodiscard]] std::string raise_function() const;
  // `own` is C++ that the expression `run`, an Exported::Run, needs.
  [[nodiscard]] std::string definitions(const std::string& own, std::string_view run) const;

  const jit::Program& program_;
  Kind kind_;
  std::string name_;
  std::vector<std::string> names_;  // of the parameters and then the results, as identifiers
};

}  // namespace tilewright::tools
