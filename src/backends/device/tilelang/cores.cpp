#include "backends/device/tilelang/cores.h"

#include <cmath>
#include <iomanip>
#include <utility>

#include "ir/access.h"

namespace tilewright::tilelang {

using namespace ir;
using device::Allocation;
using device::Instruction;

namespace {

// The flags between cores. Each is answered before it is set again. The matrix core's wait ends only when
// both vector cores have set the flag.
constexpr int kOperandSent = 0;
constexpr int kOperandTaken = 1;
constexpr int kSumsSent = 2;
constexpr int kSumsTaken = 3;

std::string_view stored_as(DType dtype) { return name(dtype == DType::Bool ? DType::Int8 : dtype); }

bool holds(const Op& op, const std::function<bool(const Op&)>& test) {
  return test(op) || std::ranges::any_of(op.regions, [&](const Region& region) {
           return std::ranges::any_of(region.ops, [&](const Op& inner) { return holds(inner, test); });
         });
}

}  // namespace

// ---- The frame.

std::vector<std::string> CoreWriter::tensors(Python& sizes) {
  std::vector<std::string> parameters;
  for (size_t i = 0; i < matrices_.size(); ++i) {
    const auto& [buffer, is_matrix, width, is_boxed] = stage_.tensors[i];
    if (!contains(device_of(module_.target).stored, buffer->dtype))
      throw CompileError(
          text(module_.target.name, " has no ", buffer->dtype, ", the type of ", buffer->name));
    const auto size = [&](const char* suffix) {
      const std::string own = names_.fresh(matrices_[i] + suffix);
      sizes.line(own, " = T.symbolic(", string_literal(own), ")");
      return own;
    };
    const std::string rows = width ? size("_rows") : "1";
    const std::string columns = width && width->constant() ? text(*width) : size(width ? "_width" : "_items");
    parameters.push_back(text(matrices_[i], ": T.Tensor((", rows, ", ", columns, "), ",
                              string_literal(stored_as(buffer->dtype)), ")"));
  }
  return parameters;
}

void CoreWriter::allocate_tiles() {
  std::map<Value, int> touches;
  walk(launch_.regions[0], [&](const Op& op) {
    if (const auto* let = op.as<Let>()) name(let->symbol);
    for (const Value& array : arrays_read(op)) ++touches[array];
    if (op.is<Store>()) touches[destination(op).value] += has_lookup(destination(op)) ? 2 : 1;
  });
  const bool has_loop = holds(launch_, [](const Op& op) { return op.is<Loop>(); });
  for (const Value& buffer : effects_of(launch_).writes) {
    if (placement_.find(buffer) == nullptr && (touches[buffer] > 1 || has_loop)) contested_.insert(buffer);
  }
  for (const Axis& axis : launch_.axes) name(axis.var);
  for (const Value& array : placement_.arrays) {
    const Allocation& own = allocation(array);
    if (own.owner != array) continue;
    const std::string dtype = string_literal(stored_as(array->dtype));
    const char* kind = own.memory == Memory::Sums ? "L0C" : own.memory == Memory::Operands ? "L1" : "ub";
    declare(name(array), own.memory == Memory::Registers
                             ? text("var(", dtype, ")")
                             : text(kind, "(", shape_of(own.shape), ", ", dtype, ")"));
  }
}

// Each core takes its tasks one after another, so that it needs only one set of mailboxes.
void CoreWriter::kernel(const std::string& count, const std::string& task,
                        const std::function<void()>& body) {
  allocate_tiles();
  core_name_ = names_.fresh("core");
  const std::string side = names_.fresh("side");
  const std::string iteration = names_.fresh("wave");
  const auto tasks = [&](Core core, const std::string& first, const std::string& step) {
    core_ = core;
    block(text("for ", iteration, " in T.serial(T.truncdiv(", count, " + ", step, " - 1 - ", first, ", ",
               step, "))"),
          [&] {
            hold(task, text(first, " + ", step, " * ", iteration), DType::Int32);
            body();
          });
  };
  Python head = std::exchange(out_, Python(3));
  if (placement_.products.empty()) {
    block("with T.Scope(\"V\")",
          [&] { tasks(Core::Vector, text("(2 * ", core_name_, " + ", side, ")"), "(2 * CORES)"); });
  } else {
    block("with T.Scope(\"C\")", [&] { tasks(Core::Matrix, core_name_, "CORES"); });
    block("with T.Scope(\"V\")", [&] {
      block(text("if ", side, " == 0"), [&] { tasks(Core::Vector, core_name_, "CORES"); });
      block("else", [&] { tasks(Core::Idle, core_name_, "CORES"); });
    });
  }
  head.line("with T.Kernel(CORES, is_npu=True) as (", core_name_, ", ", side, "):");
  head.append(allocations_);
  head.append(out_);
  out_ = std::move(head);
}

void CoreWriter::declare(const std::string& name, const std::string& allocation) {
  if (declared_.insert(name).second) allocations_.line(name, " = T.alloc_", allocation);
}

std::string CoreWriter::scratch(const std::string& hint, const std::vector<int64_t>& shape,
                                std::string_view dtype) {
  const std::string allocation = text("ub(", shape_of(shape), ", ", string_literal(dtype), ")");
  std::string& own = own_names_[hint + allocation];
  if (own.empty()) declare(own = names_.lasting(hint), allocation);
  return own;
}

std::string CoreWriter::variable(const std::string& hint) {
  std::string& own = own_names_[hint];
  if (own.empty()) declare(own = names_.lasting(hint), "var(\"int32\")");
  return own;
}

// ---- Control.

bool CoreWriter::concerns(const Op& op) {
  if (core_ == Core::Vector) return !op.is_primitive() || placement_.instruction(op) != Instruction::Fetch;
  if (op.regions.empty() && !op.is_primitive()) return true;
  return holds(op, [&](const Op& each) {
    if (!each.is_primitive()) return each.is<Check>() || each.is<Break>();
    const Instruction kind = placement_.instruction(each);
    const Allocation* target = each.is<Store>() ? placement_.find(destination(each).value) : nullptr;
    return kind == Instruction::Send || kind == Instruction::Receive ||
           (core_ == Core::Matrix && kind <= Instruction::Product) ||
           (target != nullptr && target->memory == Memory::Registers);
  });
}

// A break from the loop over tasks, by way of any inner ones.
void CoreWriter::leave_if(const std::string& condition, const std::function<void()>& then) {
  block("if " + condition, [&] {
    if (core_ == Core::Vector) then();
    if (loops_ > 0) out_.line(variable("has_failed"), " = 1");
    out_.line("T.loop_break()");
  });
}

void CoreWriter::after_loop(const Op& op) {
  if (own_names_.contains("has_failed") && holds(op, [](const Op& each) { return each.is<Check>(); }))
    block(text("if ", variable("has_failed"), " == 1"), [&] { out_.line("T.loop_break()"); });
}

void CoreWriter::report(int failure, const std::vector<std::string>& values) {
  const std::string record = scratch("failure", {32}, "int32");
  std::vector<std::string> all{"launch", text(failure)};
  for (const std::string& x : values) all.push_back(settled(text("T.cast(", x, ", \"int32\")")));
  barrier();
  for (size_t i = 0; i < all.size(); ++i) out_.line(record, "[", i + 1, "] = ", all[i]);
  barrier();
  out_.line("T.copy(", record, ", status)");
}

void CoreWriter::meet(const Op& /*unused*/) {
  internal_error("tasks on ", module_.target.name, " cannot join");
}

// ---- The scalar unit.

void CoreWriter::barrier() {
  const std::string line = text("\n", std::string(4 * out_.depth(), ' '), "T.barrier_all()\n");
  if (!out_.source().ends_with(line)) out_.line("T.barrier_all()");
}

std::string CoreWriter::settled(const std::string& code) {
  constexpr std::array kChoices{"Select(", "_floor_divide(", "_remainder(", "_shift_", "_relu(", "T.abs("};
  if (std::ranges::none_of(kChoices, [&](const char* word) { return code.find(word) != std::string::npos; }))
    return code;
  const std::string part = names_.fresh("part");
  out_.line(part, " = ", code);
  return part;
}

void CoreWriter::hold(const std::string& name, const std::string& value, DType dtype) {
  declare(name, text("var(", type_name(dtype), ")"));
  out_.line(name, " = ", settled(value));
}

// TileLang-Ascend prints seven digits of a float, so one that needs more is an argument.
std::string CoreWriter::constant(Scalar value) {
  if (value.dtype != DType::Float32 || !std::isfinite(to_double(value))) {
    if (!is_float(value.dtype) || !std::isnan(to_double(value))) return literal(value);
  } else {
    std::istringstream printed(text(std::setprecision(7), to_double(value)));
    printed.imbue(std::locale::classic());
    double shown = 0;
    if (printed >> shown && from_double(value.dtype, shown) == value) return literal(value);
  }
  const std::string number = std::isnan(to_double(value)) ? "float(\"nan\")" : literal(value);
  std::string& own = own_names_[number];
  if (own.empty()) {
    extra_parameters_.push_back((own = names_.lasting("constant")) + ": T.float32");
    stage_.extras.push_back(number);
  }
  return value.dtype == DType::Float32 ? own : text("T.cast(", own, ", ", type_name(value.dtype), ")");
}

std::string CoreWriter::matrix(const Value& buffer, const std::optional<Index>& width) {
  bool is_first = true;
  for (size_t i = 0; i < matrices_.size(); ++i) {
    if (stage_.tensors[i].buffer != buffer) continue;
    if (stage_.tensors[i].width == width) return matrices_[i];
    is_first = false;
  }
  stage_.tensors.push_back({buffer, true, width});
  return matrices_.emplace_back(is_first ? name(buffer) : names_.lasting(name(buffer)));
}

// Of an element in the task's own memory.
std::string CoreWriter::place(const Element& element) {
  const Allocation& own = allocation(element.value);
  if (own.memory == Memory::Registers) return name(element.value);
  const std::string at = join(own.dimensions, ", ", [&](int d) { return settled(index(element.at[d])); });
  return text(name(element.value), "[", at.empty() ? "0" : at, "]");
}

std::string CoreWriter::item(const Element& element) {
  if (module_.floats.contains(element.value)) return name(element.value);
  std::string own;
  if (const Allocation* local = placement_.find(element.value)) {
    if (!is_still_ && local->memory != Memory::Registers) barrier();
    own = place(element);
  } else if (!contested_.contains(element.value)) {
    own = text(matrix(element.value, std::nullopt), "[0, ", index(device::dense_address(element)), "]");
  } else {  // the scalar unit's cache would not see what the other pipes store
    const std::string inbox = scratch("inbox", {32}, stored_as(element.value->dtype));
    const Conditions present = presences(element.at);
    const auto load = [&] { out_.line("T.copy(", slices(element, launch_, {}), ", ", inbox, ")"); };
    barrier();
    present.empty() ? load() : block("if " + join(present, " and "), load);
    barrier();
    out_.line(own = names_.fresh("part"), " = ", inbox, "[0]");
  }
  return element.value->dtype == DType::Bool ? text("(", own, " != 0)") : own;
}

void CoreWriter::put(const Element& target, const std::string& code) {
  const DType dtype = target.value->dtype;
  const std::string own = settled(dtype == DType::Bool ? text("T.cast(", code, ", \"int8\")") : code);
  if (placement_.find(target.value) != nullptr) return out_.line(place(target), " = ", own);
  const std::string outbox = scratch("outbox", {32}, stored_as(dtype));
  out_.line(outbox, "[0] = ", own);
  barrier();
  out_.line("T.copy(", outbox, ", ", slices(target, launch_, {}), ")");
  barrier();
}

// ---- Global memory, and the matrix core.

std::string CoreWriter::slices(const Element& element, const Op& op, const std::vector<int>& axes) {
  Substitution start;
  for (const int a : axes) start.set(op.axes[a].var, 0);
  const auto slice = [&](const Index& first, const Index& count) {
    const std::string spelt = index(first);
    const std::string from = settled(spelt);
    return text(from, " : ", from == spelt ? index(first + count) : text(from, " + ", index(count)));
  };
  const Index columns = axes.empty() ? 1 : op.axes[axes.back()].extent;
  const auto& [buffer, at] = element;
  if (axes.size() < 2)
    return text(matrix(buffer, std::nullopt), "[0, ", slice(start(device::dense_address(element)), columns),
                "]");
  const int last = *device::Accesses{op, placement_.local}.row_dimension(element, axes);
  Index row;
  Index column;
  for (int d = 0; d < buffer->rank(); ++d) {
    Index& sum = d <= last ? row : column;
    sum = sum * buffer->shape[d] + start(at[d]);
  }
  const std::string rows = slice(row, op.axes[axes[0]].extent);
  return text(matrix(buffer, product(std::span(buffer->shape).subspan(last + 1))), "[", rows, ", ",
              slice(column, columns), "]");
}

void CoreWriter::unless_empty(const Op& op, const std::function<void()>& body) {
  Conditions all;
  for (const Axis& axis : op.axes) {
    if (const std::string own = condition(axis.extent); own != "True") all.push_back(own);
  }
  all.empty() ? body() : block("if " + join(all, " and "), body);
}

void CoreWriter::copy(const Value& from, const Value& to) {
  expect(allocation(to).memory == Memory::Shared, "sums do not stay in their place");
  if (core_ == Core::Vector) out_.line("T.copy(", name(from), ", ", name(to), ")");
}

// Room in global memory for one such tile on each core.
std::string CoreWriter::mailbox(const Op& op, const Value& tile) {
  const std::vector<int64_t>& shape = allocation(tile).shape;
  std::string& own = own_names_[text(op.results[0]->id)];
  if (own.empty()) {
    const std::string size = text("(CORES * ", shape[0], ", ", shape[1], ")");
    own = names_.lasting(name(op.results[0]) + "_mailbox");
    extra_parameters_.push_back(text(own, ": T.Tensor(", size, ", ", type_name(tile->dtype), ")"));
    stage_.extras.push_back(text("torch.empty(", size, ", dtype=torch.", tile->dtype, ", device=DEVICE)"));
  }
  const std::string first = text(shape[0], " * ", core_name_);
  if (core_ == Core::Idle) return "";
  // The side that writes it writes it whole, and the other reads what is valid.
  const bool writes = (core_ == Core::Vector) == (allocation(tile).memory == Memory::Shared);
  const std::vector<int> axes = device::wide_axes(op);
  const auto size = [&](int i) { return writes ? text(shape[i]) : index(op.axes[axes[i]].extent); };
  return text(own, "[", first, " : ", first, " + ", size(0), ", 0 : ", size(1), "]");
}

// TileLang fills the rest of an operand with zeros.
void CoreWriter::fetch(const Op& op) {
  unless_empty(op, [&] {
    out_.line("T.copy(", slices(*op.operands[0].as_element(), op, device::wide_axes(op)), ", ",
              name(op.results[0]), ")");
  });
}

void CoreWriter::multiply(const Op& op) {
  const Value& left = op.elements()[0]->value;
  const Value& right = op.elements()[1]->value;
  const auto is_deep = [&](const Value& tile) {
    return allocation(tile).depths[0] == allocation(tile).dimensions[1];
  };
  const std::string is_empty = op.inputs.empty() ? "" : variable(name(op.results[0]) + "_is_empty");
  if (core_ == Core::Matrix) {
    out_.line("T.gemm_v0(", name(left), ", ", name(right), ", ", name(op.results[0]),
              is_deep(left) ? "" : ", transpose_A=True", is_deep(right) ? ", transpose_B=True" : "",
              ", init=", is_empty.empty() ? "True" : is_empty + " == 1", ")");
  }
  if (!is_empty.empty()) out_.line(is_empty, " = 0");
}

void CoreWriter::send(const Op& op) {
  const Value& tile = op.elements()[0]->value;
  const std::string box = mailbox(op, tile);
  if (core_ == Core::Matrix) {
    out_.line("T.wait_cross_flag(", kOperandSent, ")");
    unless_empty(op, [&] { out_.line("T.copy(", box, ", ", name(op.results[0]), ")"); });
    return out_.line("T.set_cross_flag(\"MTE2\", ", kOperandTaken, ")");
  }
  if (core_ == Core::Vector) out_.line("T.copy(", name(tile), ", ", box, ")");
  out_.line("T.set_cross_flag(\"MTE3\", ", kOperandSent, ")");
  out_.line("T.wait_cross_flag(", kOperandTaken, ")");
}

void CoreWriter::receive(const Op& op) {
  const Value& sums = op.elements()[0]->value;
  const std::string box = mailbox(op, sums);
  if (core_ == Core::Matrix) {
    out_.line("T.copy(", name(sums), ", ", box, ")");
    out_.line("T.set_cross_flag(\"FIX\", ", kSumsSent, ")");
    return out_.line("T.wait_cross_flag(", kSumsTaken, ")");
  }
  out_.line("T.wait_cross_flag(", kSumsSent, ")");
  if (core_ == Core::Vector)
    unless_empty(op, [&] { out_.line("T.copy(", box, ", ", name(op.results[0]), ")"); });
  out_.line("T.set_cross_flag(\"MTE2\", ", kSumsTaken, ")");
  const bool is_direct =
      std::ranges::any_of(placement_.products, [&](const Op* x) { return x->results[0] == sums; });
  if (core_ == Core::Vector && !is_direct) {  // the loop may have had no iterations
    block(text("if ", variable(name(sums) + "_is_empty"), " == 1"),
          [&] { out_.line("T.tile.fill(", name(op.results[0]), ", 0.0)"); });
  }
}

void CoreWriter::primitive(const Op& op) {
  switch (const Instruction kind = placement_.instruction(op)) {
    case Instruction::Clear: return out_.line(variable(name(op.results[0]) + "_is_empty"), " = 1");
    case Instruction::Fetch: return fetch(op);
    case Instruction::Product: return multiply(op);
    case Instruction::Send: return send(op);
    case Instruction::Receive: return receive(op);
    default:
      if (needs_good_indices(op)) {
        block(text("if ", variable("met_bad_index"), " == 0"), [&] { instruction(op, kind); });
      } else {
        instruction(op, kind);
      }
  }
  is_still_ = false;
}

}  // namespace tilewright::tilelang
