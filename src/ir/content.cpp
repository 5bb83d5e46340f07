#include "ir/content.h"

#include "ir/decoding.h"
#include "support/support.h"

namespace tilewright::ir {

Content::Content(std::span<const Op* const> primitives) {
  for (const Op* op : primitives) fixed_.add(*op);
  for (const Op* op : primitives) add(*op);
}

bool Content::is_new(int id) {
  const auto [entry, added] = numbers_.try_emplace(id, length(numbers_));
  add(entry->second);
  return added;
}

void Content::add(const Index& index) {
  add(offset(index));
  add(length(terms(index)));
  for (const auto& [atom, factor] : terms(index)) {
    add(factor);
    add(static_cast<int64_t>(atom->kind));
    if (atom->kind == Atom::Kind::Symbol) {
      if (!is_new(atom->id)) continue;
      symbols_[atom->id] = from_term({atom, 1});
      add(atom->limit ? 1 : 0);
      if (atom->limit) add(*atom->limit);
    } else if (atom->kind == Atom::Kind::Lookup) {
      add(looked_up(*atom));
      add(atom->optional ? 1 : 0);
    } else {
      add(atom->operands);
      continue;  // its bounds follow
    }
    hash.add(atom->bounds.low).add(atom->bounds.high);
  }
}

void Content::add(std::span<const Index> indices) {
  add(length(indices));
  for (const Index& index : indices) add(index);
}

void Content::add(const Value& array) {
  if (!is_new(array->id)) return;
  arrays.push_back(array);
  hash.add(static_cast<int64_t>(array->space)).add(static_cast<int64_t>(array->dtype));
  add(array->shape);
  add(length(array->strides));
  for (const Index& stride : array->strides) {
    const Atom* symbol = as_symbol(stride);
    const bool is_only_stride = symbol != nullptr && !numbers_.contains(symbol->id);
    add(stride);
    if (is_only_stride) strides_.push_back(std::move(symbols_.extract(symbol->id).mapped()));
  }
}

void Content::add(const Element& element) {
  add(element.value);
  add(std::span(element.at).subspan(fixed_.of(element.value).size()));
}

void Content::add(const Expr& expr) {
  add(length(expr.nodes));
  for (const Node& node : expr.nodes) {
    hash.add(static_cast<int64_t>(node.dtype)).add(static_cast<int64_t>(node.what.index()));
    std::visit(Match{
                   [&](const Scalar& x) { add(static_cast<int64_t>(x.bits)); },
                   [&](const Iota& x) { add(x.index); },
                   [&](const Element& x) { add(x); },
                   [&](const Apply& x) {
                     add(static_cast<int64_t>(x.fn));
                     for (const int operand : x.used()) add(operand);
                   },
               },
               node.what);
  }
}

void Content::add(const Op& op) {
  hash.add(static_cast<int64_t>(op.kind.index())).add(length(op.axes)).add(length(op.operands));
  if (op.is<Scan>()) hash.add(op.lane);
  for (const Axis& axis : op.axes) {
    add(axis.var);
    add(axis.extent);
    add(static_cast<int64_t>(axis.role));
  }
  for (const Expr& operand : op.operands) add(operand);
  for (const Value& result : op.results) add(result);
  std::visit(Match{
                 [&](const Concat& x) {
                   add(x.axis);
                   add(x.cuts);
                 },
                 [&](const Reduce& x) { add(static_cast<int64_t>(x.combine)); },
                 [&](const Scan& x) { add(static_cast<int64_t>(x.combine)); },
                 [&](const Contract& x) {
                   if (x.decoding) hash.add(x.decoding->digest);
                 },
                 [&](const TopK& x) { add(x.k); },
                 [&](const Sort& x) { add(x.descending ? 1 : 0); },
                 [&](const Validate& x) {
                   add(x.size);
                   add(x.optional ? 1 : 0);
                 },
                 [&](const Store& x) { add(x.target); },
                 [](const auto&) {},
             },
             op.kind);
}

std::vector<Index> Content::symbols() const {
  std::vector<Index> all;
  all.reserve(symbols_.size() + strides_.size());
  for (const auto& entry : symbols_) all.push_back(entry.second);
  all.insert(all.end(), strides_.begin(), strides_.end());
  return all;
}

Hash Content::with_order() const {
  Hash ordered = hash;
  for (const auto& entry : symbols_) ordered.add(numbers_.at(entry.first));
  return ordered;
}

}  // namespace tilewright::ir
