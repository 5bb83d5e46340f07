// The instructions of a vector core. Each runs over the whole padded tile.
#include "backends/device/tilelang/cores.h"
#include "ir/access.h"

namespace tilewright::tilelang {
namespace {

using namespace ir;
using device::Instruction;

std::string_view spelling(Fn fn) {
  switch (fn) {
    case Fn::Divide: return "div";
    case Fn::Power: return "pow";
    case Fn::Minimum: return "min";
    case Fn::Maximum: return "max";
    case Fn::Log: return "ln";
    default: return info(fn).name;
  }
}

// Empty unless the function is a cast.
std::string_view rounding(Fn fn, DType from, DType to) {
  switch (fn) {
    case Fn::Floor: return "FLOOR";
    case Fn::Ceil: return "CEIL";
    case Fn::Round: return "RINT";
    case Fn::Convert: return is_storage(from) ? "NONE" : is_integer(to) ? "TRUNC" : "RINT";
    default: return "";
  }
}

class VectorWriter : public CoreWriter {
 public:
  using CoreWriter::CoreWriter;

 private:
  void instruction(const Op& op, Instruction kind) override {
    op_ = &op;
    nest_ = placement_.nest(op);
    if (kind == Instruction::Order) return order();
    if (kind == Instruction::Scalar) return scalar();
    if (kind == Instruction::Load || kind == Instruction::Save) return transfer(kind == Instruction::Load);
    const std::string& to = name(destination(op).value);
    const int root = length(expr().nodes) - 1;
    switch (kind) {
      case Instruction::Fill: return out_.line("T.tile.fill(", to, ", ", operand(root, true), ")");
      case Instruction::Count: return count(to);
      case Instruction::Spread: return spread(to);
      case Instruction::Compute: return compute(to);
      case Instruction::Select: return select(to);
      case Instruction::Reduce: return reduce(to);
      default:
        if (name(source()) != to) copy(source(), destination(op).value);
    }
  }

  [[nodiscard]] const Expr& expr() const { return op_->operands[0]; }
  [[nodiscard]] const Value& source() const { return expr().as_element()->value; }
  [[nodiscard]] const Apply& function(int node) const { return std::get<Apply>(expr().nodes[node].what); }
  [[nodiscard]] const Axis& axis(size_t i) const { return op_->axes[nest_.axes[i]]; }
  [[nodiscard]] device::Accesses accesses() const { return {*op_, placement_.local}; }
  [[nodiscard]] bool is_tile(int node) const {
    const auto* element = std::get_if<Element>(&expr().nodes[node].what);
    return element != nullptr && accesses().is_whole(*element, nest_.axes);
  }

  // A tile, or a number. TileLang would misread an item of a matrix, or a variable, so those get a name.
  std::string operand(int node, bool as_number = false, bool negated = false) {
    if (!as_number && is_tile(node)) return name(std::get<Element>(expr().nodes[node].what).value);
    ExprBuilder builder;
    const int own = builder.splice({{expr().nodes.begin(), expr().nodes.begin() + node + 1}});
    return number_of(builder.finish(negated ? builder.apply(Fn::Neg, {own}) : own));
  }

  std::string number_of(const Expr& expr) {
    std::string code = value(expr).text;
    if (std::holds_alternative<Scalar>(expr.nodes.back().what)) return code;
    std::string part = names_.fresh("part");
    out_.line(part, " = ", code);
    return part;
  }

  void each(const Axis& axis, const std::function<void()>& body) {
    block(text("for ", name(axis.var), " in T.serial(", index(axis.extent), ")"), body);
  }

  void transfer(bool loads) {
    const Element far = loads ? *expr().as_element() : destination(*op_);
    const std::string& tile = name(loads ? destination(*op_).value : source());
    const bool by_rows = nest_.axes.size() == 2 && !accesses().row_dimension(far, nest_.axes);
    const auto move = [&] {
      const std::string near = by_rows ? text(tile, "[", name(axis(0).var), ", :]") : tile;
      const auto copy = [&] {
        const std::string box = slices(far, *op_, by_rows ? std::vector{nest_.axes[1]} : nest_.axes);
        out_.line("T.copy(", loads ? box : near, ", ", loads ? near : box, ")");
        if (!loads && contested_.contains(far.value)) barrier();
      };
      const Conditions present = presences(far.at);
      if (present.empty()) return copy();
      block("if " + join(present, " and "), copy);
      if (loads)
        block("else", [&] {
          out_.line("T.tile.fill(", near, ", ", literal(from_integer(far.value->dtype, 0)), ")");
        });
    };
    if (!loads && contested_.contains(far.value)) barrier();  // an earlier load may not have ended
    const auto is_local = [&](const Value& array) {
      return array != (loads ? far.value : source()) && placement_.find(array);
    };
    if (std::ranges::any_of(arrays_read(*op_), is_local)) barrier();
    is_still_ = true;
    unless_empty(*op_, [&] { by_rows ? each(axis(0), move) : move(); });
  }

  void count(const std::string& to) {
    const Index& whole = std::get<Iota>(expr().nodes.back().what).index;
    const Index step = *slope(whole, axis(0).var);
    const Index first = whole - step * axis(0).var;
    const auto number = [&](const Index& x) {
      ExprBuilder builder;
      return number_of(builder.finish(builder.iota(x, DType::Int32)));
    };
    out_.line("T.tile.createvecindex(", to, ", 0)");
    if (step != 1) out_.line("T.tile.mul(", to, ", ", to, ", ", number(step), ")");
    if (first != 0) out_.line("T.tile.add(", to, ", ", to, ", ", number(first), ")");
  }

  void spread(const std::string& to) {
    const bool is_row = expr().depends_on(axis(1).var);
    const std::string vector = text(name(source()), "[:", nest_.sizes[is_row ? 1 : 0], "]");
    if (source()->dtype == DType::Float32)
      return out_.line("T.tile.broadcast(", to, ", ", vector, ", axis=", is_row ? 0 : 1, ")");
    const std::string row = text(to, "[", name(axis(0).var), ", :]");
    if (!is_row) barrier();
    is_still_ = true;
    each(axis(0), [&] {
      is_row ? out_.line("T.copy(", vector, ", ", row, ")")
             : out_.line("T.tile.fill(", row, ", ", number_of(expr()), ")");
    });
  }

  void compute(const std::string& to) {
    const Apply& apply = function(length(expr().nodes) - 1);
    const std::string first = operand(apply.operands[0]);
    const auto mode = rounding(apply.fn, expr().nodes[apply.operands[0]].dtype, expr().dtype());
    if (!mode.empty())
      return out_.line("T.tile.cast(", to, ", ", first, ", \"CAST_", mode, "\", ", nest_.points(), ")");
    if (info(apply.fn).arity == 1) return out_.line("T.tile.", spelling(apply.fn), "(", to, ", ", first, ")");
    const bool adds = apply.fn == Fn::Sub && !is_tile(apply.operands[1]);
    const std::string second = operand(apply.operands[1], false, adds);
    out_.line("T.tile.", adds ? "add" : spelling(apply.fn), "(", to, ", ", first, ", ", second, ")");
  }

  void select(const std::string& to) {
    const Apply& where = function(length(expr().nodes) - 1);
    const Apply& test = function(where.operands[0]);
    const bool is_turned = !is_tile(test.operands[0]);
    const char* relation = test.fn == Fn::Less        ? (is_turned ? "GT" : "LT")
                           : test.fn == Fn::LessEqual ? (is_turned ? "GE" : "LE")
                           : test.fn == Fn::Equal     ? "EQ"
                                                      : "NE";
    std::vector<int64_t> bits = nest_.sizes;
    bits.back() /= 8;
    const std::string mask = scratch("mask", bits, "uint8");
    const std::string other = operand(test.operands[is_turned ? 0 : 1]);
    out_.line("T.tile.compare(", mask, ", ", operand(test.operands[is_turned ? 1 : 0]), ", ", other, ", \"",
              relation, "\")");
    const std::string otherwise = operand(where.operands[2]);
    out_.line("T.tile.select(", to, ", ", mask, ", ", operand(where.operands[1]), ", ", otherwise,
              ", \"VSEL_TENSOR_", is_tile(where.operands[2]) ? "TENSOR" : "SCALAR", "_MODE\")");
  }

  // A vector of floats, and a mask for it.
  std::string spares(int64_t size) {
    const std::string floats = scratch("spare", {size}, "float32");
    return text(floats, ", ", scratch("mask", {size / 8}, "uint8"));
  }

  void reduce(const std::string& to) {
    const Fn combine = op_->as<Reduce>()->combine;
    const size_t along = axis(0).role == Role::Reduced ? 0 : 1;
    const bool is_lanes = along + 1 == nest_.axes.size();
    if (axis(along).extent != nest_.sizes[along]) {
      out_.line(!is_lanes    ? "_pad_rows("
                : along == 0 ? "_pad_vector("
                             : "_pad_columns(",
                name(source()), ", ", index(axis(along).extent), ", ",
                literal(identity(combine, DType::Float32)),
                is_lanes ? ", " + spares(round_up(nest_.sizes[along], 64)) : "", ")");
    }
    out_.line("T.reduce_", combine == Fn::Add ? "sum" : spelling(combine), "(", name(source()), ", ", to,
              "[:", nest_.axes.size() == 1 ? 1 : nest_.sizes[1 - along], "], dim=", is_lanes ? -1 : 0, ")");
  }

  void order() {
    for (size_t i = 0; i < op_->inputs.size(); ++i) {
      if (name(op_->inputs[i]) != name(op_->results[i])) copy(op_->inputs[i], op_->results[i]);
    }
    const std::string results = text(name(op_->results[0]), ", ", name(op_->results[1]));
    const std::string row =
        text(join(op_->elements(), ", ", [&](const Element* x) { return name(x->value); }), ", ",
             index(op_->axes[op_->find(Role::Ordered)].extent));
    const std::string numbers = scratch("numbers", {8}, "int32");
    if (const auto* top = op_->as<TopK>()) {
      const auto space = [&](const std::string& part, int64_t size) {
        const std::string count = scratch(part + "_count", {64}, "float32");
        const std::string present = scratch(part + "_present", {size}, "float32");
        return text("(", count, ", ", present, ", ", spares(size), ")");
      };
      const std::string old = space("old", allocation(op_->results[0]).items());
      return out_.line("_keep_largest(", results, ", ", top->k, ", ", row, ", ", numbers, ", ", old, ", ",
                       space("new", nest_.points()), ")");
    }
    out_.line("_sort(", results, ", ", row, ", ", op_->as<Sort>()->descending ? "True" : "False", ", ",
              literal(lowest(op_->results[0]->dtype), true), ", ",
              scratch("orders", {3, nest_.points()}, "int32"), ", ", numbers, ")");
  }

  // ---- Loops of the scalar unit, in the order of the axes.
  void scalar() {
    const auto is_tile = [&](const Value& array) {
      return placement_.find(array) != nullptr && allocation(array).memory != Memory::Registers;
    };
    const bool writes_tile = is_tile(destination_array());
    if (writes_tile || std::ranges::any_of(arrays_read(*op_), is_tile)) barrier();
    is_still_ = true;
    std::ranges::sort(nest_.axes);
    if (op_->is<Reduce>() || op_->is<Scan>())
      std::ranges::stable_partition(nest_.axes, [&](int a) { return op_->axes[a].role == Role::Free; });
    loops(0);
    if (writes_tile) barrier();
  }

  [[nodiscard]] Value destination_array() const { return destination(*op_).value; }

  void loops(size_t depth) {
    if (depth == nest_.axes.size()) return std::visit([&](const auto& kind) { point(kind); }, op_->kind);
    if (axis(depth).role == Role::Reduced && (depth == 0 || axis(depth - 1).role != Role::Reduced))
      put(destination(*op_), literal(identity(op_->as<Reduce>()->combine, expr().dtype())));
    each(axis(depth), [&] { loops(depth + 1); });
  }

  void assign(const Expr& expr) { put(destination(*op_), value(expr).text); }

  void accumulate(Fn combine, const Element& before) {
    ExprBuilder builder;
    assign(builder.finish(builder.apply(combine, {builder.element(before), builder.splice(expr())})));
  }

  void point(const Map& /*unused*/) { assign(expr()); }
  void point(const Reduce& reduce) { accumulate(reduce.combine, destination(*op_)); }

  void point(const Store& store) {
    const Conditions present = presences(store.target.at);
    present.empty() ? assign(expr()) : block("if " + join(present, " and "), [&] { assign(expr()); });
  }

  void point(const Scan& /*unused*/) {
    const int along = op_->find(Role::Ordered);
    if (capacity(op_->axes[along]) == 1) return assign(expr());
    Element before = destination(*op_);
    before.at[along] = before.at[along] - 1;
    block(text("if ", name(op_->axes[along].var), " == 0"), [&] { assign(expr()); });
    block("else", [&] { accumulate(Fn::Add, before); });
  }

  void point(const Concat& concat) {
    const Index& var = op_->axes[concat.axis].var;
    for (size_t i = 0; i < op_->operands.size(); ++i) {
      const std::string within = condition(min(var - concat.cuts[i] + 1, concat.cuts[i + 1] - var));
      const auto piece = [&] { assign(op_->operands[i]); };
      if (within != "False") within == "True" ? piece() : block("if " + within, piece);
    }
  }

  // A bad index becomes 0, so that the rest of the task does no harm.
  void point(const Validate& validate) {
    const std::string found = names_.fresh("found");
    out_.line(found, " = ", value(expr()).text);
    const bool is_narrow = expr().dtype() == DType::Int32 && module_.ranges.fits(validate.size);
    const std::string size = number(validate.size, is_narrow);
    const std::string own = is_narrow ? found : text("T.cast(", found, ", \"int64\")");
    block(text("if ", own, " < ", validate.optional ? -1 : 0, " or ", own, " >= ", size), [&] {
      report(validate.failure, {found, size});
      if (notes_bad_indices_) out_.line(variable("met_bad_index"), " = 1");
      put(destination(*op_), literal(from_integer(expr().dtype(), 0)));
    });
    block("else", [&] { put(destination(*op_), found); });
  }

  template <class Kind>
  void point(const Kind& /*unused*/) {
    internal_error("the scalar unit has a ", ir::name(op_->kind));
  }

  const Op* op_ = nullptr;
  device::Nest nest_;
};

}  // namespace

Stage write_for_cores(const Module& module, const Op& launch, int number, bool may_skip) {
  return VectorWriter(module, launch, number, may_skip).write();
}

}  // namespace tilewright::tilelang
