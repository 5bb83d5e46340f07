// Decides which operations of a region are fused into groups.
#pragma once

#include <deque>
#include "ir/effects.h"
#include "passes/tiling/planner.h"

namespace tilewright::passes {

// A group under construction. Operations are identified by their positions in the region.
struct Candidate {
  std::vector<int> roots;  // Stores, and producers that are written to workspace; ascending
  std::vector<int> fused;
  Plans plans;
  int first_input = 0;  // no producer before this one makes anything that it reads

  // The whole group runs at the position of its last root.
  [[nodiscard]] int time() const { return roots.back(); }
  [[nodiscard]] std::vector<int> members() const;
  [[nodiscard]] bool same_as(const Candidate& other) const {
    return roots == other.roots && fused == other.fused;
  }
};

// Greedy, from the last operation to the first, so when a producer is reached all its readers are in groups.
// It is fused into them if work and memory then grow more slowly with the sizes or, on a tie, if the cost
// model prefers that to storing it. The choice assumes that the producer's own operands are in memory, so one
// narrowly rejected fusion at a time is explored further back, in case it pays off there.
class Fuser {
 public:
  // `common` is an empty group with the fields that all groups have in common, such as the workspace buffer
  // that each tensor would be stored in.
  Fuser(ir::Function& function, const std::vector<ir::Op>& ops, Group common, const CostModel& model,
        const Given& given, Planner& planner);

  // The groups live as long as this object. A tensor in `between_layers` is never fused into its readers.
  std::vector<const Candidate*> choose_groups(const ir::Values& between_layers);
  [[nodiscard]] Group group(const Candidate& candidate) const;
  // The Stores that put a producer's results in workspace.
  [[nodiscard]] const std::vector<ir::Op>& spills(int producer) const { return spills_[producer]; }

  // Why a root was left out of the groups that read it.
  [[nodiscard]] const std::string& why_apart(int producer) const { return why_apart_[producer]; }

 private:
  using Groups = std::vector<const Candidate*>;
  struct Options {
    Groups best;
    std::optional<Groups> near_miss;
    std::string why_apart;
  };

  [[nodiscard]] ir::Values written(int position) const;
  [[nodiscard]] bool keeps_order(const Candidate& candidate) const;
  const Candidate* combine(const Groups& readers, const Candidate& alone);
  Options place(Groups groups, const Candidate& alone);
  static Cycles own_cost(const Groups& own, const Groups& other);
  [[nodiscard]] double ratio(const Groups& a, const Groups& b) const;
  [[nodiscard]] bool prefers(const Groups& fused, const Groups& apart, const ir::Op& producer) const;

  const std::vector<ir::Op>& ops_;
  Group common_;
  const CostModel& model_;
  const Given& given_;
  Planner& planner_;
  std::vector<std::string> why_apart_;
  std::vector<ir::Effects> effects_;
  std::vector<int> first_inputs_;
  std::vector<std::vector<ir::Op>> spills_;
  ir::Values pinned_;  // what must be in memory: checked indices, and what no group of this region reads
  std::deque<Candidate> candidates_;
  Groups planned_;  // those tried for the current producer
};

}  // namespace tilewright::passes
