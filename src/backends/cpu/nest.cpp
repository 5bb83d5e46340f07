#include "backends/cpu/nest.h"

#include <numeric>

#include "ir/chain.h"

namespace tilewright::cpu {

using namespace ir;

namespace {

// `op` in the variables that the loops will have: those of its chain's head, and 0 along axes of one point.
Op renamed(Op op, const Op& head, const Alignment& alignment) {
  Substitution rename;
  for (size_t a = 0; a < op.axes.size(); ++a) {
    const Index to = is_unit(op.axes[a]) ? 0
                     : alignment.empty() ? op.axes[a].var
                                         : head.axes[alignment[a]].var;
    rename.set(op.axes[a].var, to);
    op.axes[a].var = to;
  }
  return substitute(std::move(op), rename);
}

}  // namespace

Nest::Nest(Source& out, std::span<const Op> chain, const Task& task, const Target& target)
    : out_(out), chain_(chain), task_(task), lanes_(lane_count(chain[0], target)) {
  for (size_t i = 0; i < chain.size(); ++i) {
    ops_.push_back(renamed(chain[i], chain[0],
                           i == 0 ? Alignment{} : align(chain.first(i), chain[i]).value_or(Alignment{})));
    for (const Expr& operand : chain[i].operands) cost_ += arithmetic_cost(operand);
  }
}

bool Nest::has_points(const Op& op, int axis) { return axis >= 0 && !is_unit(op.axes[axis]); }

Index Nest::size(const Op& op, int axis) { return axis < 0 ? 1 : op.axes[axis].extent; }

Index Nest::size(const Op& op, const std::vector<int>& axes) {
  Index points = 1;
  for (const int a : axes) points = points * size(op, a);
  return points;
}

Index Nest::stride(const Element& element, const Op& op, int axis) {
  return has_points(op, axis) ? stride_along(element, op.axes[axis].var).value_or(1) : 1;
}

const char* Nest::combiner(const Op& op) {
  const Fn fn = op.is<Scan>() ? op.as<Scan>()->combine : op.as<Reduce>()->combine;
  return fn == Fn::Add ? "tl::Sum" : fn == Fn::Mul ? "tl::Prod" : fn == Fn::Maximum ? "tl::Max" : "tl::Min";
}

void Nest::loops(const Op& op, const std::vector<int>& inner, const std::function<void()>& body, int first) {
  if (first == length(op.axes)) return body();
  const Axis& axis = op.axes[first];
  if (is_unit(axis) || contains(inner, first)) return loops(op, inner, body, first + 1);
  out_.block(out_.loop_head(axis), [&] { loops(op, inner, body, first + 1); });
}

int Nest::depth_of(const Op& op) {
  int depth = -1;
  for (int a = 0; a < length(op.axes); ++a) {
    if (op.axes[a].role == Role::Reduced && has_points(op, a)) depth = a;
  }
  return depth;
}

std::string Nest::parameter(const Op& op, int axis) {
  return has_points(op, axis) ? "tl::index " + out_.index(op.axes[axis].var) : "tl::index";
}

std::string Nest::start(const Element& element, const Op& op, const std::vector<int>& axes) {
  Substitution zeros;
  for (const int a : axes) {
    if (has_points(op, a)) zeros.set(op.axes[a].var, 0);
  }
  return out_.pointer({element.value, zeros(element.at)});
}

std::string Nest::rows(const Element& element, const Op& op, int across, int along) {
  return rows(element, op, std::vector{across}, along);
}

std::string Nest::rows(const Element& element, const Op& op, const std::vector<int>& across, int along) {
  std::string row = start(element, op, {along});
  if (const std::vector<Index> needed = guards(element); !needed.empty()) {
    const int64_t longest = has_points(op, along) ? offset(capacity(op.axes[along])) : 1;
    row = text(out_.present(needed), " ? ", row, " : tl::zeros<", type_name(element.value->dtype), ", ",
               longest, ">()");
  }
  return text(stacked_lambda(op, across), ") { return ", row, "; }", std::string(across.size() - 1, ')'));
}

std::string Nest::stacked_lambda(const Op& op, const std::vector<int>& axes) {
  std::string head;
  for (size_t a = axes.size() - 1; a > 0; --a)
    head += text("tl::stacked<", out_.index(size(op, axes[a])), ">(");
  return text(head, "[&](", join(axes, ", ", [&](int a) { return parameter(op, a); }));
}

void Nest::vector_block(const std::string& head, const Op& op, const Body& body, std::string_view tail) {
  const auto var = has_points(op, op.lane) ? std::optional(op.axes[op.lane].var) : std::nullopt;
  out_.block(
      head + " TL_INLINE_LAMBDA",
      [&] {
        VectorBody statements(out_, var, lanes_);
        body(statements);
      },
      tail);
}

void Nest::vector_lambda(const std::string& call, const Op& op, const std::string& before, const Body& body) {
  vector_block(text(call, "[&](", before, parameter(op, op.lane), ", auto lanes)"), op, body, ");");
}

void Nest::with_fetchers(const std::function<void(const std::string&)>& emit) {
  const auto sources = task_.lookahead.find(chain_.data());
  if (sources == task_.lookahead.end()) return emit("");
  out_.block("", [&] {
    std::string arguments;
    for (const Op& source : sources->second) {
      const Element& element = *source.elements()[0];
      const std::string name = out_.names.fresh(element.value->name + "_ahead");
      std::vector<int> across(source.lane);
      std::iota(across.begin(), across.end(), 0);
      out_.line("tl::Fetcher ", name, "(", out_.index(size(source, across)), ", ",
                out_.index(size(source, source.lane)), ", ", out_.index(product(ops_[0].result_shape())),
                ", ", rows(element, source, across, source.lane), ");");
      arguments += ", " + name;
    }
    emit(arguments);
  });
}

bool Nest::reduces_rows() const {
  const Op& last = ops_.back();
  return ops_[0].is<Contract>() && last.is<Reduce>() && last.axes[last.lane].role != Role::Reduced;
}

void Nest::statements(VectorBody& body, const std::string& sums) {
  if (const auto ahead = task_.traffic.ahead.find(chain_.data()); ahead != task_.traffic.ahead.end()) {
    for (const Element& element : ahead->second) out_.line("tl::prefetch(", out_.pointer(element), ");");
  }
  for (const Op& op : ops_) {
    std::string vector = op.is<Contract>() ? sums : body.evaluate(op.operands[0], use_of(op));
    if (op.is<Reduce>() && reduces_rows()) {
      const std::string sofar = body.evaluate(read(destination(op)));
      return body.store(destination(op), text(combiner(op), "::combine(", sofar, ", ", vector, ")"));
    }
    if (op.is<Reduce>()) return out_.line("return ", vector, ";");
    if (op.is<Contract>()) {
      body.assume(op.results[0], vector);
    } else if (op.is<Map>() && &op != &ops_.back()) {
      vector = body.keep(op.results[0], vector);
    }
    if (const auto far = task_.far.find(&chain_[&op - ops_.data()]); far != task_.far.end()) {
      out_.line("tl::stream(", out_.pointer(destination(op)), ", ", vector, ", lanes, ", far->second, ");");
    } else if (op.is<Store>() || op.results[0]->offset) {
      body.store(destination(op), vector);
    }
  }
}

VectorBody::Use Nest::use_of(const Op& op) const {
  if (op.is<Reduce>())
    return op.as<Reduce>()->combine == Fn::Add ? VectorBody::Use::Summed : VectorBody::Use::Plain;
  const std::vector<Value> read = arrays_read(op);
  const auto replaces = [&](const Op& store) {
    return store.is<Store>() && contains(read, destination(store).value);
  };
  return std::ranges::any_of(ops_, replaces) ? VectorBody::Use::Update : VectorBody::Use::Plain;
}

}  // namespace tilewright::cpu
