#include "backends/device/tilelang/block.h"

#include <utility>

#include "backends/device/offload_scalars.h"
#include "backends/device/whole_blocks.h"
#include "ir/access.h"

namespace tilewright::tilelang {

using namespace ir;
using device::Allocation;

const Allocation& BlockWriter::allocation(const Value& array) const {
  return placement_.allocations.at(array);
}

// TileLang reads a dynamic size off the first tensor that has it. One that the copy engine reads may be a
// stand-in for an empty one, and so gives no size.
std::vector<std::string> BlockWriter::tensors(Python& sizes) {
  std::vector<std::string> parameters;
  std::set<std::string> declared;
  for (const Value& buffer : buffers_) {
    const bool is_boxed = boxed_.contains(buffer);
    std::vector<std::string> shape;
    for (const Index& size : buffer->shape) {
      const Index known = module_.ranges(size);
      const bool is_named = !is_boxed && as_symbol(known) != nullptr && module_.ranges.fits(known);
      shape.push_back(known.constant() ? text(known)
                      : is_named       ? name(known)
                                       : names_.fresh(name(buffer) + "_size"));
      if (!known.constant() && declared.insert(shape.back()).second)
        sizes.line(shape.back(), " = T.dynamic(", string_literal(shape.back()), ")");
      if (is_named) free_.erase(symbol_id(known));
    }
    if (shape.empty()) shape = {"1"};
    stage_.tensors.push_back({.buffer = buffer, .is_boxed = is_boxed});
    parameters.push_back(
        text(name(buffer), ": T.Tensor(", tuple(shape), ", ", type_name(buffer->dtype), ")"));
  }
  return parameters;
}

void BlockWriter::kernel(const std::string& count, const std::string& task,
                         const std::function<void()>& body) {
  bool has_prelude = placement_.takes_turns;
  walk(launch_.regions[0], [&](const Op& op) {
    for (const Value& array : arrays_read(op)) touched_by_[array].insert(&op);
    if (op.is<Store>()) touched_by_[destination(op).value].insert(&op);
    has_prelude = has_prelude || op.relaxed || op.is<Join>();
  });
  for (const auto& [loop, stages] : placement_.pipelines) {
    for (const Op& op : loop->regions[0].ops) {
      if (placement_.is_fetch(op) && !placement_.has_copy_warps) slots_[op.results[0]] = stages;
    }
  }
  const char* prelude = has_prelude ? ", prelude=_PRELUDE" : "";
  block(text("with T.Kernel(", count, ", threads=", placement_.threads, prelude, ") as ", task), [&] {
    if (placement_.has_copy_warps) out_.line("_take_registers_from_copy_warps()");
    // nvcc moves a read of a __restrict__ array ahead of a barrier, and so ahead of another thread's write.
    std::vector<Value> written = buffers_;
    std::erase_if(written,
                  [writes = effects_of(launch_).writes](const Value& x) { return !writes.contains(x); });
    if (!written.empty())
      out_.line("_shared_among_threads(", join(written, ", ", [&](const Value& x) { return name(x); }), ")");
    for (const Value& array : placement_.arrays) {
      const Allocation& own = allocation(array);
      if (own.owner != array) continue;
      const char* kind = own.memory == Memory::Shared ? "shared" : own.shape.empty() ? "local" : "fragment";
      std::vector<int64_t> shape = own.shape;
      if (slots_.contains(array)) shape.insert(shape.begin(), slots_[array]);
      allocate(name(array), kind, shape, array->dtype);
    }
    if (notes_bad_indices_) {
      allocate(met_bad_index_ = names_.fresh("met_bad_index"), "shared", {}, DType::Int32);
      block("for _ in T.Parallel(1)", [&] { out_.line(met_bad_index_, "[0] = 0"); });
      wait();
    }
    body();
  });
}

// Tasks that run at the same time should read the same operands, which then come from L2. So the last two
// axes, not counting a split's, are walked in bands. The first runs backwards if later tasks are longer.
void BlockWriter::place_in_grid(const std::string& task, const std::vector<std::string>& extents) {
  bool is_split = false;
  bool lengthens = false;
  walk(launch_.regions[0], [&](const Op& op) {
    const auto* let = op.as<Let>();
    is_split = is_split || op.is<Join>();
    lengthens = lengthens || (let != nullptr && bounds_a_loop(*let));
  });
  const int rows = length(extents) - (is_split ? 3 : 2);
  if (placement_.products.empty() || rows < 0 || extents[rows] == "1" || extents[rows + 1] == "1")
    return TaskWriter::place_in_grid(task, extents);
  const auto inner = [&](int axis) {
    const std::string count = join(std::span(extents).subspan(axis), " * ");
    return count.empty() ? task : text("T.truncdiv(", task, ", ", count, ")");
  };
  const std::string area = text(extents[rows], " * ", extents[rows + 1]);
  const std::string place = names_.fresh("place");
  hold(place, rows == 0 ? inner(2) : text("T.truncmod(", inner(rows + 2), ", ", area, ")"), DType::Int32);
  for (int a = 0; a < length(extents); ++a) {
    const std::string banded = text("(", place, ", ", extents[rows], ", ", extents[rows + 1], ")");
    const std::string own = a == rows ? text(lengthens ? extents[a] + " - 1 - " : "", "_banded_row", banded)
                            : a == rows + 1 ? "_banded_column" + banded
                                            : text("T.truncmod(", inner(a + 1), ", ", extents[a], ")");
    hold(name(launch_.axes[a].var), own, DType::Int32);
  }
}

bool BlockWriter::bounds_a_loop(const Let& let) const {
  return std::ranges::any_of(placement_.pipelines,
                             [&](const auto& entry) { return entry.first->axes[0].extent == let.symbol; });
}

// TileLang's prover can take minutes under a condition that divides, but sees nothing in a variable.
std::string BlockWriter::branch_condition(const Index& x) {
  std::string formula = condition(x);
  if (formula.find_first_of("/%") == std::string::npos) return formula;
  const std::string holds = names_.fresh("holds");
  hold(holds, text("T.cast(", formula, ", \"int32\")"), DType::Int32);
  return holds + " != 0";
}

// Each turn starts the copies for one iteration, and computes the one whose copies have had longest.
void BlockWriter::fetch_ahead(const Op& loop, const std::string& count, int stages,
                              const std::function<void()>& body) {
  const std::string turn = names_.fresh("turn");
  const auto phase = [&](Phase own, const std::string& head, const std::string& iteration,
                         const std::function<void()>& write) {
    const Names::Scope scope(names_);
    block("if " + head, [&] {
      hold(name(loop.axes[0].var), iteration, DType::Int32);
      hold(slot_ = names_.fresh("slot"), text("T.truncmod(", iteration, ", ", stages, ")"), DType::Int32);
      phase_ = own;
      write();
      phase_ = Phase::Both;
    });
  };
  const std::string end = loop.axes[0].extent.constant() ? count : names_.fresh("end");
  if (end != count) hold(end, count, DType::Int32);
  block(text("for ", turn, " in T.serial(", end, " + ", stages - 1, ")"), [&] {
    out_.line("_wait_for_copies(but=", stages - 2, ")");
    phase(Phase::Fetch, text(turn, " < ", end), turn, [&] { region(loop.regions[0]); });
    out_.line("T.ptx_commit_group()");
    phase(Phase::Compute, text(turn, " >= ", stages - 1), text(turn, " - ", stages - 1), body);
  });
}

void BlockWriter::counted_loop(const Op& loop, const std::string& count, const std::function<void()>& body) {
  const Index& var = loop.axes[0].var;
  if (is_pipelined()) {
    const int stages = placement_.pipelines.at(&loop);
    if (!placement_.has_copy_warps) return fetch_ahead(loop, count, stages, body);
    if (placement_.takes_turns) out_.line("_turns(\"start_turns\")");
    block(text("for ", name(var), " in T.Pipelined(", count, ", num_stages=", stages, ")"), body);
    if (placement_.takes_turns) out_.line("_turns(\"end_turns\")");
    return;
  }
  if (device::only_checks(loop) && module_.ranges.fits(var) && ends(launch_.regions[0], loop)) {
    const std::string turn = names_.fresh("turn");
    diverges_ = true;
    block(text("for ", turn, " in T.serial(_own_turns(", count, ", ", placement_.threads, "))"), [&] {
      hold(name(var), text("_own_iteration(", turn, ", ", placement_.threads, ")"), DType::Int32);
      body();
    });
    diverges_ = false;
    return;
  }
  if (!is_worth_unrolling(loop)) return TaskWriter::counted_loop(loop, count, body);
  block(text("for ", name(var), " in T.unroll(", count, ", unroll_factor=4)"), body);
}

// Whether nothing in `region` runs after `last`.
bool BlockWriter::ends(const Region& region, const Op& last) {
  const Op* op = region.ops.empty() ? nullptr : &region.ops.back();
  return op == &last || (op != nullptr && op->is<If>() && ends(op->regions[0], last));
}

// Then the loads of several iterations can be in flight at once.
bool BlockWriter::is_worth_unrolling(const Op& loop) const {
  constexpr int64_t kMostBytes = 32;  // that a thread loads in an iteration
  const std::vector<Op>& ops = loop.regions[0].ops;
  int64_t loaded = 0;
  for (const Op& op : ops) {
    for (const Element* element : op.elements()) {
      if (placement_.find(element->value) == nullptr)
        loaded += placement_.nest(op).points() * item_size(element->value->dtype);
    }
  }
  const auto is_light = [&](const Op& op) {
    return op.is<Let>() || op.is<Alloc>() || op.is<Map>() || op.is<Reduce>() || op.is<Store>();
  };
  if (loaded == 0 || loaded > kMostBytes * placement_.threads) return false;
  return module_.ranges.fits(loop.axes[0].var) && !loop.axes[0].extent.constant() && ops.size() <= 16 &&
         std::ranges::all_of(ops, is_light) && !writes_shared_memory(loop);
}

bool BlockWriter::writes_shared_memory(const Op& loop) const {
  bool found = false;
  walk(loop.regions[0], [&](const Op& op) {
    const Allocation* own = op.is_primitive() ? placement_.find(destination(op).value) : nullptr;
    found = found || (own != nullptr && own->memory == Memory::Shared);
  });
  return found;
}

// ---- Barriers for shared memory. TileLang would place its own, but it counts on one in a branch or a loop
// that may not run, and it may put one in each iteration of a parallel loop.

void BlockWriter::access(const std::vector<Value>& read, const std::vector<Value>& written) {
  if (placement_.has_copy_warps || phase_ == Phase::Fetch) return;
  const auto owners = [&](const std::vector<Value>& arrays) {
    Values all;
    for (const Value& x : arrays) {
      if (placement_.find(x) != nullptr && !is_private(x)) all.insert(allocation(x).owner);
    }
    return all;
  };
  Effects own{owners(read), owners(written)};
  if (intersect(own.reads, unordered_.writes) || intersect(own.writes, unordered_.writes) ||
      intersect(own.writes, unordered_.reads))
    wait();
  unordered_.reads.merge(own.reads);
  unordered_.writes.merge(own.writes);
}

void BlockWriter::settle() {
  if (!diverges_ && !(unordered_.reads.empty() && unordered_.writes.empty())) wait();
}

void BlockWriter::choose(const std::string& condition, const Body& then, const Body& otherwise) {
  settle();
  block("if " + condition, then);
  Effects after_first = std::exchange(unordered_, {});
  if (otherwise) block("else", otherwise);
  unordered_.reads.merge(after_first.reads);
  unordered_.writes.merge(after_first.writes);
}

void BlockWriter::before_loop() { settle(); }

// If only a few threads work in a loop, TileLang would put all of it under that condition, where it can
// have no barrier.
void BlockWriter::end_iteration(const Op& loop) {
  if (!is_pipelined() && !placement_.has_copy_warps && writes_shared_memory(loop)) wait();
}

void BlockWriter::after_loop(const Op& /*unused*/) {
  if (std::exchange(owes_wait_, false) && loops_ > 0) wait();
}

void BlockWriter::write_one(const Op& op) {
  std::vector<Value> written = op.results;
  if (op.is<Store>()) written.push_back(destination(op).value);
  if (op.regions.empty() && !op.is<Alloc>()) access(arrays_read(op), written);
  if (op.is<Break>()) settle();
  const Effects own = unordered_;
  const bool takes_turns = is_pipelined() && placement_.takes_turns;
  if (takes_turns && &op == placement_.products.back()) out_.line("_turns(\"pass_turn\")");
  operation(op);
  if (takes_turns && &op == placement_.products.front()) out_.line("_turns(\"take_turn\")");
  // Its accesses may follow a barrier of its own.
  if (op.is_primitive()) unordered_ = own;
}

size_t BlockWriter::write_some(std::span<const Op> ops) {
  if (phase_ != Phase::Both && !ops[0].is<Let>() && placement_.is_fetch(ops[0]) != (phase_ == Phase::Fetch))
    return 1;
  const auto other = std::ranges::find_if_not(
      ops, [&](const Op& op) { return is_pipelined() && device::has_whole_version(op, placement_); });
  if (other == ops.begin()) {
    write_one(ops[0]);
    return 1;
  }
  const std::span<const Op> run(ops.begin(), other);
  const auto write_all = [&](std::span<const Op> all) {
    for (const Op& op : all) write_one(op);
  };
  if (const std::optional<device::WholeBlock> whole = device::whole_block(run, placement_)) {
    choose(
        condition(whole->is_cut), [&] { write_all(run); },
        [&] {
          whole_extents_ = whole->extents;
          write_all(whole->ops);
          whole_extents_.clear();
        });
  } else {
    write_all(run);
  }
  return run.size();
}

void BlockWriter::allocate(const std::string& tile, const char* kind, const std::vector<int64_t>& shape,
                           DType dtype) {
  out_.line(tile, " = T.alloc_", kind, "(", shape_of(shape), ", ", type_name(dtype), ")");
}

bool BlockWriter::is_pipelined() const { return placement_.pipelines.contains(innermost_); }

// The copy warps are at another iteration than the others, so each needs the formula.
void BlockWriter::hold(const std::string& name, const std::string& value, DType dtype) {
  if (placement_.has_copy_warps && is_pipelined()) return out_.line(name, " = ", value);
  assignable(name, value, dtype);
}

void BlockWriter::assignable(const std::string& name, const std::string& value, DType dtype) {
  out_.line(name, " = T.alloc_var(", type_name(dtype), ", ", value, ")");
}

void BlockWriter::leave_if(const std::string& condition, const std::function<void()>& then) {
  block("if " + condition, [&] {
    then();
    out_.line("T.thread_return()");
  });
}

void BlockWriter::report(int failure, const std::vector<std::string>& values) {
  out_.line("_report(status, launch, ", failure, ", ", tuple(values), ")");
}

void BlockWriter::meet(const Op& op) {
  const auto& [counter, count, share] = *op.as<Join>();
  const std::string is_last = names_.fresh("is_last");
  assignable(is_last,
             text("_is_last(", name(counter.value), ", ", index(counter.at[0]), ", ", number(count, true),
                  ", ", placement_.threads, ")"),
             DType::Int32);
  leave_if(is_last + " == 0", [] {});
}

void BlockWriter::copy(const Value& from, const Value& to) {
  access({from}, {to});
  copy_tile(name(from), to);
}

void BlockWriter::copy_tile(const std::string& from, const Value& to) {
  if (allocation(to).shape.empty()) return out_.line(name(to), "[0] = ", from, "[0]");
  out_.line(to->dtype == DType::Bool ? "_copy_bools(" : "T.copy(", from, ", ", name(to), ")");
}

std::string BlockWriter::item(const Element& element) {
  if (module_.floats.contains(element.value)) return name(element.value);
  const Allocation* own = placement_.find(element.value);
  const std::string at = own != nullptr
                             ? join(own->dimensions, ", ", [&](int d) { return index(element.at[d]); })
                             : join(element.at, ", ", [&](const Index& x) { return index(x); });
  return text(name(element.value), "[", slots_.contains(element.value) ? slot_ + ", " : "",
              at.empty() ? "0" : at, "]");
}

bool BlockWriter::is_private(const Value& array) const {
  const Allocation* own = placement_.find(array);
  return own != nullptr && own->memory == Memory::Registers;
}

void BlockWriter::wait() {
  unordered_ = {};
  if (!out_.source().ends_with(text("\n", std::string(4 * out_.depth(), ' '), "T.sync_threads()\n")))
    out_.line("T.sync_threads()");
}

bool BlockWriter::cooperates(const Op& reduce) const {
  return std::ranges::any_of(placement_.nest(reduce).axes,
                             [&](int a) { return reduce.axes[a].role == Role::Reduced; });
}

}  // namespace tilewright::tilelang
