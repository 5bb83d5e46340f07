// A task as a block of threads: its place in the grid, its tiles, its loops and its barriers.
#pragma once

#include "backends/device/tilelang/task.h"

namespace tilewright::tilelang {

class BlockWriter : public TaskWriter {
 public:
  using TaskWriter::TaskWriter;

 protected:
  // A loop that fetches ahead is written twice: once for its copies, and once for the rest.
  enum class Phase : uint8_t { Both, Fetch, Compute };

  [[nodiscard]] const device::Allocation& allocation(const ir::Value& array) const;
  void allocate(const std::string& tile, const char* kind, const std::vector<int64_t>& shape, DType dtype);
  [[nodiscard]] bool is_pipelined() const;
  void hold(const std::string& name, const std::string& value, DType dtype) override;
  void assignable(const std::string& name, const std::string& value, DType dtype) override;
  void report(int failure, const std::vector<std::string>& values) override;
  void copy(const ir::Value& from, const ir::Value& to) override;
  void copy_tile(const std::string& from, const ir::Value& to);
  std::string item(const ir::Element& element) override;
  [[nodiscard]] bool is_private(const ir::Value& array) const;
  void wait();
  void leave_if(const std::string& condition, const std::function<void()>& then) override;
  [[nodiscard]] bool cooperates(const ir::Op& reduce) const;

  std::map<ir::Value, int> slots_;  // how many copies there are of each tile that is fetched ahead
  std::string slot_;                // the one in hand
  Phase phase_ = Phase::Both;
  std::string met_bad_index_;
  bool owes_wait_ = false;            // after the innermost loop, for its Stores
  std::vector<Index> whole_extents_;  // in the branch in hand, these fill their tiles
  ir::Values boxed_;                  // the buffers that the copy engine reads
  std::map<ir::Value, std::set<const ir::Op*>> touched_by_;

 private:
  std::vector<std::string> tensors(Python& sizes) override;
  void kernel(const std::string& count, const std::string& task, const std::function<void()>& body) override;
  void place_in_grid(const std::string& task, const std::vector<std::string>& extents) override;
  [[nodiscard]] bool bounds_a_loop(const ir::Let& let) const;
  std::string branch_condition(const Index& x) override;
  void fetch_ahead(const ir::Op& loop, const std::string& count, int stages,
                   const std::function<void()>& body);
  void counted_loop(const ir::Op& loop, const std::string& count, const std::function<void()>& body) override;
  static bool ends(const ir::Region& region, const ir::Op& last);
  [[nodiscard]] bool is_worth_unrolling(const ir::Op& loop) const;
  [[nodiscard]] bool writes_shared_memory(const ir::Op& loop) const;
  void access(const std::vector<ir::Value>& read, const std::vector<ir::Value>& written);
  void settle();
  void choose(const std::string& condition, const Body& then, const Body& otherwise) override;
  void before_loop() override;
  void end_iteration(const ir::Op& loop) override;
  void after_loop(const ir::Op& loop) override;
  void write_one(const ir::Op& op);
  size_t write_some(std::span<const ir::Op> ops) override;
  void meet(const ir::Op& op) override;

  ir::Effects unordered_;  // on shared memory, since the last barrier
  bool diverges_ = false;  // in the loop in hand, each thread goes its own way
};

}  // namespace tilewright::tilelang
