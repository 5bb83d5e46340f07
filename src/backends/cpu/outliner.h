// Makes pieces out of parts of a function.
#pragma once

#include "backends/cpu/source.h"

namespace tilewright::cpu {

struct Outline {
  enum class Kind : uint8_t { Task, Wait, Layer };  // a tl::Task, tl::Tasks or tl::Layer

  Kind kind;
  std::vector<const ir::Op*> ops;  // what these and their nested operations define is local to the piece
  std::function<void(Source&)> body;
};

// A piece, and what its closure holds at one of the places that run it.
struct Closure {
  int piece = -1;
  std::vector<Index> symbols;
  std::vector<ir::Element> pointers;
  std::vector<Source::Import> imports;

  [[nodiscard]] size_t words() const { return symbols.size() + pointers.size() + imports.size(); }
  // The piece and then the words, as arguments.
  [[nodiscard]] std::string arguments(Source& caller) const;
};

class Outliner {
 public:
  Outliner(const ir::Function& function, Module& module);

  // Results are cached by `place`, which identifies the outline.
  const Closure& outline(const void* place, const Outline& what);

 private:
  Source write(const Outline& what, bool anonymous);
  ir::Listing define(const std::string& name, const Outline& what, Source source) const;

  Module& module_;
  std::unordered_map<int, Index> symbols_;  // all that the function defines, by id
  std::unordered_map<int, ir::Value> arrays_;
  std::map<const void*, Closure> closures_;
};

}  // namespace tilewright::cpu
