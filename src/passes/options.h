// How the tools steer the passes, and learn what they decided.
#pragma once

#include <set>

#include "ir/function.h"
#include "passes/settings.h"
#include "support/memo.h"

namespace tilewright::passes {

struct MemberNote {
  ir::Origin origin;
  std::vector<ir::Origin> inlined;
  std::string why_stored;  // if its result goes to workspace
};

struct TileNote {
  std::string axis;
  std::string extent;
  int64_t size;
  std::string_view role;
};

// A fused group under one schedule. ir::Op::group is a position among these.
struct GroupNote {
  std::string key;
  std::vector<MemberNote> members;
  std::vector<TileNote> tiles;
  std::vector<std::string> products;
  std::vector<std::string> masks;  // the conditions by which it skips tiles
  std::string condition;           // if the group has two schedules, when this one runs
  bool tuned = false;
  int64_t band = 0;  // if it runs on bands of rows, how many each has
};

// A request for other settings than the present ones, for a call with known sizes.
struct Exploration {
  std::map<int, int64_t> sizes;   // by the id of a symbol of the Tensor IR
  std::set<std::string> ignored;  // the keys of groups that take no time
  std::vector<Proposal> proposals;
};

struct Options {
  Settings settings;
  // Sees the function after each pass.
  std::function<void(std::string_view pass, const ir::Function&)> observer;
  std::vector<GroupNote>* notes = nullptr;
  Exploration* exploration = nullptr;
  Memo* searches = nullptr;  // results of earlier compilations by this build of Tilewright
};

}  // namespace tilewright::passes
