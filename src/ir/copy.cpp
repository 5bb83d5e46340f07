#include "ir/copy.h"

#include "support/support.h"

namespace tilewright::ir {

Copier::Copier(Function& function) : function_(function) {
  substitution_.on_symbol = [this](const Atom& symbol) {
    const auto found = symbols_.find(symbol.id);
    return found == symbols_.end() ? std::nullopt : std::optional(found->second);
  };
  substitution_.on_lookup = [this](const Atom& atom) {
    return lookup(moved(looked_up(atom)), atom.bounds, atom.optional);
  };
}

Index Copier::define(const Index& symbol) {
  const Atom& atom = *as_symbol(symbol);
  if (const auto known = symbols_.find(atom.id); known != symbols_.end()) return known->second;
  const auto limit = atom.limit ? std::optional((*this)(*atom.limit)) : std::nullopt;
  return symbols_[atom.id] = function_.new_symbol(atom.name, atom.bounds, limit);
}

Value Copier::define(const Value& array) {
  Value& twin = arrays_[array->id];
  if (twin) return twin;
  twin = function_.new_tensor(array->name, array->dtype, substitution_(array->shape));
  twin->space = array->space;
  twin->strides = substitution_(array->strides);
  return twin;
}

void Copier::bind(const Index& symbol, Index value) { symbols_[symbol_id(symbol)] = std::move(value); }

void Copier::bind(const Value& array, std::vector<Index> vars, Element element) {
  views_[array->id] = {std::move(vars), std::move(element)};
}

void Copier::bind(const Value& array, Value twin) { arrays_[array->id] = std::move(twin); }

Element Copier::moved(const Element& element) const {
  if (const auto view = views_.find(element.value->id); view != views_.end()) {
    Substitution point;
    for (size_t d = 0; d < element.at.size(); ++d) point.set(view->second.vars[d], element.at[d]);
    return {view->second.element.value, point(view->second.element.at)};
  }
  const auto twin = arrays_.find(element.value->id);
  return {twin == arrays_.end() ? element.value : twin->second, element.at};
}

Element Copier::operator()(const Element& element) const {
  return moved({element.value, substitution_(element.at)});
}

Expr Copier::operator()(const Expr& expr) const {
  ExprBuilder builder;
  return builder.finish(builder.splice(
      expr, substitution_, [&](const Element& element) { return builder.element(moved(element)); }));
}

Op Copier::operator()(const Op& op) {
  Op copy{
      .kind = op.kind, .lane = op.lane, .location = op.location, .label = op.label, .inlined = op.inlined};
  for (const Axis& axis : op.axes) {
    Index extent = (*this)(axis.extent);
    copy.axes.push_back({define(axis.var), std::move(extent), axis.role});
  }
  for (const Expr& operand : op.operands) copy.operands.push_back((*this)(operand));
  std::visit(Match{
                 [&](Concat& x) { x.cuts = substitution_(x.cuts); },
                 [&](Validate& x) { x.size = (*this)(x.size); },
                 [&](Store& x) { x.target = (*this)(x.target); },
                 [&](Let& x) { x = {define(x.symbol), (*this)(x.value)}; },
                 [&](Check& x) { x = {(*this)(x.at_most_zero), x.failure, substitution_(x.values)}; },
                 [&](Break& x) { x.condition = (*this)(x.condition); },
                 [&](If& x) { x.condition = (*this)(x.condition); },
                 [](auto&) {},
             },
             copy.kind);
  for (const Region& region : op.regions) {
    Region& inner = copy.regions.emplace_back();
    for (const Op& each : region.ops) inner.ops.push_back((*this)(each));
  }
  for (const Value& result : op.results) copy.results.push_back(define(result));
  return copy;
}

}  // namespace tilewright::ir
