#include "ir/names.h"

#include "support/support.h"

namespace tilewright::ir {
namespace {

// ASCII letters, digits and single underscores, starting with a letter.
std::string identifier(const std::string& hint) {
  constexpr size_t kLongest = 40;
  std::string name;
  for (const char c : hint) {
    const bool letter = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
    if (letter || (!name.empty() && c >= '0' && c <= '9')) {
      name += c;
    } else if (!name.empty() && name.back() != '_') {
      name += '_';
    }
    if (name.size() == kLongest) break;
  }
  if (name.ends_with('_')) name.pop_back();
  return name.empty() ? "tmp" : name;
}

}  // namespace

std::string Names::fresh(const std::string& hint) {
  if (anonymous) return stack_.emplace_back(Taken{"v" + std::to_string(count_++)}).name;
  const std::string base = identifier(hint);
  const char* separator = base.back() >= '0' && base.back() <= '9' ? "_" : "";
  std::string name = is_reserved_ && is_reserved_(base) ? base + "_" : base;
  // The step grows, so that thousands of equal hints do not take quadratic time.
  for (size_t n = 1; taken_.contains(name); n += n < 200 ? 1 : taken_.size()) {
    name = text(base, separator, n);
    if (is_reserved_ && is_reserved_(name)) name += '_';
  }
  taken_.insert(name);
  stack_.push_back({name});
  return name;
}

std::string Names::lasting(const std::string& hint) {
  std::string name = fresh(hint);
  stack_.pop_back();
  return name;
}

const std::string& Names::of(int id, const std::string& hint) {
  const auto [entry, is_new] = by_id_.try_emplace(id);
  if (is_new && is_outer && is_outer(id)) {
    entry->second = lasting(hint);
    outer.push_back(id);
  } else if (is_new) {
    entry->second = fresh(hint);
    stack_.back().id = id;
  }
  return entry->second;
}

Names::Scope::~Scope() {
  for (; names_.stack_.size() > mark_; names_.stack_.pop_back()) {
    names_.taken_.erase(names_.stack_.back().name);
    names_.by_id_.erase(names_.stack_.back().id);
  }
}

}  // namespace tilewright::ir
