#include "frontend/graph.h"

#include "ir/verify.h"

namespace tilewright::frontend {

bool is_polynomial(const Index& index) {
  return std::ranges::all_of(ir::terms(index), [](const ir::Term& term) {
    const ir::Atom& atom = *term.atom;
    return atom.kind == ir::Atom::Kind::Symbol ||
           (atom.kind == ir::Atom::Kind::Product && std::ranges::all_of(atom.operands, is_polynomial));
  });
}

ir::Location Graph::location() const {
  if (!locate) return {};
  SourceLocation found = locate();
  return {std::move(found.file), found.line};
}

void Graph::enter(std::shared_ptr<Scope> scope) {
  scope->open = true;
  scopes_.push_back(std::move(scope));
}

void Graph::leave() {
  scope()->open = false;
  scopes_.pop_back();
}

void Graph::discard(const Scope& scope, const Mark& since) {
  if (!scope.open) return;
  while (scope.open) leave();
  operations_ = since.operations;
  called_operations = since.called_operations;
  function.failures.resize(since.failures);
  function.requirements.resize(since.requirements);
  late_names_.resize(since.failures);
  aliases.forget_since(since.aliases);
}

Graph::Origin Graph::origin(const Index& index) const {
  Origin latest = Origin::Call;
  ir::for_each_symbol(index, [&](const ir::Atom& atom) {
    const auto found = symbols_.find(&atom);
    if (found == symbols_.end()) {
      latest = Origin::AnotherKernel;
    } else if (const auto& scope = found->second.scope) {
      latest = std::max(latest, scope->open ? Origin::OpenScope : Origin::ClosedScope);
    }
  });
  return latest;
}

Index Graph::new_integer(std::string name, ir::Interval bounds) {
  const Index& symbol = function.integers.emplace_back(function.new_symbol(std::move(name), bounds));
  symbols_[ir::as_symbol(symbol)] = {symbol, nullptr, symbol};
  return symbol;
}

void Graph::define(const Index& symbol, std::optional<Index> ceiling) {
  symbols_[ir::as_symbol(symbol)] = {symbol, scope(), std::move(ceiling)};
}

std::optional<Index> Graph::ceiling(const Index& size) const {
  if (known_at_call(size)) return size;
  bool grows = is_polynomial(size) &&
               std::ranges::all_of(ir::terms(size), [](const ir::Term& term) { return term.factor > 0; });
  ir::Substitution largest;
  ir::for_each_symbol(size, [&](const ir::Atom& atom) {
    const Symbol& found = symbols_.at(&atom);
    grows = grows && found.ceiling && atom.bounds.low >= 0;
    if (grows) largest.set(found.symbol, *found.ceiling);
  });
  return grows ? std::optional(largest(size)) : std::nullopt;
}

std::optional<Index> Graph::recall(const Index& expression, bool may_change) const {
  for (int depth = length(scopes_) - 1; depth >= 0; --depth) {
    const Scope& scope = *scopes_[depth];
    if (const auto found = scope.known.find(expression); found != scope.known.end()) return found->second;
    if (may_change && scope.is_loop) break;
  }
  return std::nullopt;
}

void Graph::forget_elements(const ir::Value& array) {
  for (const auto& scope : scopes_) {
    std::erase_if(scope->known,
                  [&](const auto& entry) { return ir::terms(entry.first)[0].atom->array == array; });
  }
}

void Graph::add(ir::Op op) {
  if (op.location.file.empty()) op.location = location();
  op.label = label;
  scope()->ops.push_back(std::move(op));
  ++operations_;
}

void Graph::require(const Index& at_most_zero, const Message& otherwise, Raises raises) {
  check(at_most_zero, otherwise, {.is_index_error = raises == Raises::IndexError}, scopes_.size() == 1);
}

void Graph::require_no_overflow(const Index& at_most_zero, const Message& otherwise, bool at_call) {
  check(at_most_zero, otherwise, {.is_overflow = true}, at_call || scopes_.size() == 1);
}

void Graph::check(const Index& at_most_zero, const Message& otherwise, ir::Failure failure,
                  bool unconditional) {
  if (ir::provably_at_most(at_most_zero, 0)) return;
  if (std::ranges::any_of(scopes_, [&](const auto& scope) { return scope->checked.contains(at_most_zero); }))
    return;
  scope()->checked.insert(at_most_zero);

  ir::Check check{at_most_zero};
  for (const auto& part : otherwise) {
    const auto* index = std::get_if<Index>(&part);
    if (index == nullptr || index->constant()) {
      failure.message.emplace_back(std::visit([](const auto& p) { return text(p); }, part));
    } else {
      failure.message.emplace_back(length(check.values));
      check.values.push_back(*index);
    }
  }
  const auto at_call = [&](const Index& index) { return known_at_call(index); };
  if (unconditional && !failure.is_index_error && at_call(at_most_zero) &&
      std::ranges::all_of(check.values, at_call)) {
    function.requirements.push_back({at_most_zero, otherwise, location(), failure.is_overflow});
  } else {
    check.failure = add(std::move(failure));
    add(ir::Op{.kind = std::move(check)});
  }
}

int Graph::add(ir::Failure failure, const std::map<int, ir::Value>& late) {
  failure.location = location();
  function.failures.push_back(std::move(failure));
  late_names_.push_back(late);
  return length(function.failures) - 1;
}

void Graph::limit(Shape factors, int64_t constant) {
  std::ranges::sort(factors, ir::IndexLess{});
  Limited& largest = limited_[factors];
  if (constant > largest.constant) largest = {constant, location()};
}

Kernel Graph::finish() {
  std::vector<jit::DynamicShape> shapes;
  for (const auto& [factors, largest] : limited_) {
    shapes.push_back({factors, largest.location});
    shapes.back().shape.emplace_back(largest.constant);
  }
  for (int failure = 0; failure < length(late_names_); ++failure) {
    for (const auto& [part, array] : late_names_[failure]) {
      if (!array->name.empty()) function.failures[failure].message[part] = array->name;
    }
  }
  function.body.ops = std::move(scope()->ops);
  close();
  ir::verify(function, "the builder");
  return jit::KernelAccess::wrap(
      std::make_shared<jit::Program>(std::move(function), parameters, std::move(shapes)));
}

void Graph::close() {
  open_ = false;
  locate = nullptr;
}

}  // namespace tilewright::frontend
