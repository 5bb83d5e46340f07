// The C functions of an exported kernel: their header, and their source over runtime/exported.h.
#pragma once

#include "jit/program.h"

namespace tilewright::tools {

struct ExportedCode {
  std::string name;  // of its file and its entry point
  Target target;
  std::span<const runtime::SizeRange> sizes;
};

class CInterface {
 public:
  explicit CInterface(const jit::Program& program);

  // Of the library, its header and its main function. The others start with it.
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] std::string header() const;
  [[nodiscard]] std::string source(std::span<const ExportedCode> variants) const;

 private:
  [[nodiscard]] std::string prototype(bool of_shapes, std::span<const std::string> names) const;
  [[nodiscard]] std::string describe_arguments() const;
  [[nodiscard]] std::string shapes_function() const;
  [[nodiscard]] std::string raise_function() const;

  const jit::Program& program_;
  std::string name_;
  std::vector<std::string> names_;  // of the parameters and then the results, as identifiers
};

}  // namespace tilewright::tools
