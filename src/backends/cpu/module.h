// A kernel's C++, as pieces that can be compiled apart: the entry point, the tasks of each distinct launch,
// and so on. A piece takes all that it needs in a closure, other pieces too, so its text stands alone.
#pragma once

#include <unordered_map>

#include "ir/function.h"
#include "ir/names.h"

namespace tilewright::cpu {

struct Piece {
  std::string name;
  std::string type;        // of its address
  std::string content;     // the same for all pieces that are the same code
  ir::Listing definition;  // at file scope, after tilelib.h
  double effort = 0;       // a guess at the seconds that it takes to compile
  bool optimised = true;
};

class Module {
 public:
  // Returns the position of the piece with this content. `make` is called only if there is none yet.
  int add(const std::string& content, const std::function<Piece()>& make);
  // A function of tilelib, as a piece. Its content is `instance`.
  int add_routine(const std::string& instance);
  // A name that no other piece or variable has.
  std::string new_name(const std::string& hint) { return names_.fresh("run_" + hint); }

  std::string title;
  std::vector<Piece> pieces;
  std::unordered_map<std::string, std::string> contents;  // of the routines that are slow to write, by key
  ir::Listing entry;                                      // the statements of the entry point

 private:
  ir::Names names_;
  std::unordered_map<std::string, int> positions_;
};

// It defines `tilewright_kernel`.
ir::Listing as_one_file(const Module& module);

// The entry point and then the other pieces. It finds their addresses, in this order, in Runtime::pieces.
std::vector<Piece> as_pieces(Module module);

void append(ir::Listing& listing, const std::string& line);
void append(ir::Listing& listing, const ir::Listing& more);

}  // namespace tilewright::cpu
