#include "ir/verify.h"

#include "ir/decoding.h"
#include "support/support.h"

namespace tilewright::ir {
namespace {

bool is_accumulator(DType dtype) { return item_size(dtype) >= 4; }

class Verifier {
 public:
  Verifier(const Function& function, std::string_view producer)
      : function_(function), producer_(producer), defined_(function.next_id), visible_(function.next_id) {}

  void run() {
    for (const Index& symbol : function_.integers) define(symbol_id(symbol));
    if (function_.workers) define(symbol_id(*function_.workers));
    for (const Value& argument : function_.arguments) {
      check(argument->space == Space::Buffer, "an argument is not a buffer");
      define(argument);
    }
    for (const Requirement& requirement : function_.requirements) use(requirement.at_most_zero);
    for (const Op& op : function_.body.ops) operation(op);
    for (const Value& result : function_.results) {
      use(result);
      check(result->space == Space::Buffer && !contains(function_.arguments, result) &&
                std::ranges::count(function_.results, result) == 1,
            "a result has no buffer of its own");
    }
  }

 private:
  template <class... Parts>
  void check(bool holds, const Parts&... parts) const {
    if (holds) return;
    internal_error(producer_, " gave invalid IR: ", parts...,
                   op_ != nullptr ? text(", in a ", name(op_->kind)) : "");
  }

  void define(int id) {
    check(id >= 0 && id < function_.next_id && !defined_[id], "a symbol or an array is defined twice");
    defined_[id] = visible_[id] = true;
    scope_.push_back(id);
    history_.push_back(id);
  }

  void define(const Value& value) {
    define(value->id);
    for (const Shape* sizes : {&value->shape, &value->strides, &value->capacity}) {
      for (const Index& size : *sizes) use(size);
    }
    check(value->space == Space::Tensor || value->strides.size() == value->shape.size(), "%", value->name,
          " lacks strides");
    check((value->space == Space::Tile ? value->rank() : 0) == length(value->capacity), "%", value->name,
          " has a wrong capacity");
  }

  [[nodiscard]] bool is_visible(int id) const { return id >= 0 && id < function_.next_id && visible_[id]; }
  void use(const Value& value) const { check(is_visible(value->id), "%", value->name, " is not in scope"); }
  void use(const Index& index) const {
    for_each_lookup(index, [&](const Atom& atom) {
      use(atom.array);
      check(!is_float(atom.array->dtype) && length(atom.operands) == atom.array->rank(), "a lookup is wrong");
    });
    for_each_symbol(
        index, [&](const Atom& symbol) { check(is_visible(symbol.id), symbol.name, " is not in scope"); });
  }
  void use(const Element& element) const {
    use(element.value);
    check(length(element.at) == element.value->rank(), "%", element.value->name,
          " is indexed with a wrong rank");
  }

  void leave(size_t mark) {
    for (; scope_.size() > mark; scope_.pop_back()) visible_[scope_.back()] = false;
  }

  void expression(const Expr& expr) const {
    check(!expr.nodes.empty(), "an expression is empty");
    for (const Node& node : expr.nodes) {
      const bool typed = std::visit(
          Match{
              [&](const Scalar& x) { return x.dtype == node.dtype; },
              [&](const Iota&) { return node.dtype == DType::Int32 || node.dtype == DType::Int64; },
              [&](const Element& x) {
                use(x);
                return x.value->dtype == node.dtype;
              },
              [&](const Apply& x) {
                std::vector<DType> types;
                for (const int operand : x.used()) {
                  check(operand >= 0 && operand < &node - expr.nodes.data(), "nodes are out of order");
                  types.push_back(expr.nodes[operand].dtype);
                }
                return well_typed(x.fn, types, node.dtype);
              },
          },
          node.what);
      check(typed, "an expression is ill-typed");
    }
  }

  // The types of a primitive's results, given that its operands and axes are as its kind needs.
  [[nodiscard]] std::vector<DType> result_types(const Op& op) const {
    const auto count = [&](Role role) { return std::ranges::count(op.axes, role, &Axis::role); };
    const DType dtype = op.operands[0].dtype();
    const bool orders = op.is<Scan>() || op.is<TopK>() || op.is<Sort>();
    check(count(Role::Ordered) == (orders ? 1 : 0), "the ordered axes are wrong");
    check(count(Role::Reduced) == 0 || op.is<Reduce>() || op.is<Contract>() || op.is<ExpContract>(),
          "an axis is reduced");
    if (op.is<ExpContract>()) {
      check(count(Role::Reduced) == 1 && op.operands.size() == 2 && dtype == DType::Float32,
            "the operands are wrong");
      return {dtype, dtype, dtype};
    }
    if (decodes(op)) {
      const Decoding& decoding = *op.as<Contract>()->decoding;
      const auto sources = std::span(op.operands).subspan(Contract::kFirstSource);
      const auto is_start = [](const Expr& operand, const Decoding::Source& source) {
        return operand.as_element() != nullptr && operand.dtype() == source.dtype;
      };
      check(count(Role::Reduced) == 1 && op.operands[1].dtype() == DType::Float32 &&
                std::ranges::equal(sources, decoding.sources, is_start),
            "the operands do not suit the decoding");
      return {DType::Float32};
    }
    if (const auto* validate = op.as<Validate>()) {
      check(is_integer(dtype) && is_accumulator(dtype) && validate->failure < length(function_.failures),
            "it cannot check ", dtype);
    }
    check(is_accumulator(dtype) || !(orders || op.is<Reduce>()), "the operand is ", dtype);
    if (op.is<TopK>() || op.is<Sort>()) {
      check(op.operands.size() == 2 && op.operands[1].dtype() == DType::Int32,
            "the operands are not values and indices");
      return {dtype, DType::Int32};
    }
    for (const Expr& operand : op.operands) check(operand.dtype() == dtype, "the operands' types differ");
    if (const auto* concat = op.as<Concat>()) {
      check(concat->cuts.size() == op.operands.size() + 1 && concat->axis < length(op.axes),
            "the cuts are wrong");
      return {dtype};
    }
    check(op.operands.size() == (op.is<Contract>() ? 2 : 1), "the number of operands is wrong");
    if (const auto* store = op.as<Store>()) {
      use(store->target);
      check(store->target.value->space == Space::Buffer && store->target.value->dtype == dtype,
            "the target is wrong");
      for (const Element* element : op.elements()) {
        check(element->value != store->target.value || *element == store->target,
              "it reads what it overwrites");
      }
      return {};
    }
    return {op.is<Contract>() ? accumulator_type(dtype) : dtype};
  }

  void primitive(const Op& op) const {
    for (const Expr& operand : op.operands) expression(operand);
    const std::vector<DType> types = result_types(op);
    check(types.size() == op.results.size(), "the number of results is wrong");
    for (size_t i = 0; i < types.size(); ++i) {
      const Array& result = *op.results[i];
      Shape shape = op.result_shape();
      if (op.is<ExpContract>() && i > 0) shape.resize(std::min(shape.size(), result.shape.size()));
      check(result.dtype == types[i] && result.shape == shape, "%", result.name,
            " has a wrong type or shape");
      check(result.space != Space::Buffer, "%", result.name, " is a buffer");
    }
    if (op.is<Contract>() && !op.inputs.empty()) same_types(op.inputs, op.results);
  }

  void same_types(const std::vector<Value>& a, const std::vector<Value>& b) const {
    const auto alike = [](const Value& x, const Value& y) {
      bool holds = x->dtype == y->dtype && x->shape == y->shape && x->strides.size() == y->strides.size();
      for (size_t d = 0; holds && d < x->strides.size(); ++d)
        holds = x->shape[d] == 1 || x->strides[d] == y->strides[d];
      return holds;
    };
    check(std::ranges::equal(a, b, alike), "carried values change type, shape or layout");
  }

  void control(const Op& op) {
    check(length(op.regions) == (op.is<If>()                                           ? 2
                                 : op.is<Loop>() || op.is<Launch>() || op.is<Define>() ? 1
                                                                                       : 0),
          "the number of regions is wrong");
    if (const auto* join = op.as<Join>()) use(join->counter);
    if (const auto* call = op.as<Call>()) {
      for (const Element& argument : call->arguments) use(argument);
    }
    const auto* callee = op.as<Define>();
    if (op.is<Loop>()) {
      check(op.axes.size() <= 1, "a loop has several axes");
      same_types(op.inputs, op.results);
      same_types(op.regions[0].parameters, op.results);
    }
    for (const Region& region : op.regions) {
      const size_t mark = scope_.size();
      if (callee != nullptr) {
        for (const Index& symbol : callee->integers) define(symbol_id(symbol));
      }
      for (const Value& parameter : region.parameters) define(parameter);
      for (const Op& inner : region.ops) operation(inner);
      op_ = &op;
      for (const Value& value : region.yields) use(value);
      if (callee == nullptr) same_types(region.yields, op.results);
      leave(mark);
    }
  }

  void operation(const Op& op) {
    op_ = &op;
    const size_t mark = scope_.size();
    const size_t known = history_.size();
    for (const Axis& axis : op.axes) {
      use(axis.extent);
      check(!has_lookup(axis.extent), "an extent has a lookup");
    }
    for (const Axis& axis : op.axes) define(symbol_id(axis.var));
    for (const Value& input : op.inputs) use(input);
    for_each_index(op, [&](const Index& index) { use(index); });
    check(op.lane >= -1 && op.lane < length(op.axes), "the lane axis does not exist");
    if (op.is_primitive()) {
      primitive(op);
    } else {
      control(op);
    }
    // Launches may repeat the scalar code that leads up to their tasks.
    if (op.is<Launch>())
      std::ranges::for_each(std::span(history_).subspan(known), [&](int id) { defined_[id] = false; });
    leave(mark);
    for (const Value& result : op.results) define(result);
    if (const auto* let = op.as<Let>()) define(symbol_id(let->symbol));
    if (const auto* callee = op.as<Define>()) define(symbol_id(callee->symbol));
    op_ = nullptr;
  }

  const Function& function_;
  std::string_view producer_;
  const Op* op_ = nullptr;
  std::vector<bool> defined_;
  std::vector<bool> visible_;
  std::vector<int> scope_;
  std::vector<int> history_;  // all that has been defined
};

}  // namespace

void verify(const Function& function, std::string_view producer) { Verifier(function, producer).run(); }

}  // namespace tilewright::ir
