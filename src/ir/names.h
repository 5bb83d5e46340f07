#pragma once

#include <map>
#include <set>
#include <string>

#include "ir/value.h"

namespace tilewright::ir {

// Turns name hints, which may be any text, into identifiers that are distinct while they are in scope.
class Names {
 public:
  // `is_reserved` tells which identifiers the output's language keeps for itself.
  explicit Names(std::function<bool(const std::string&)> is_reserved = nullptr)
      : is_reserved_(std::move(is_reserved)) {}

  // Ignores the hints, so that texts which differ only in those are the same.
  bool anonymous = false;
  // If set, tells which symbols and arrays are defined outside the text. No Scope frees their names, and
  // `outer` lists their ids in the order in which they were first named.
  std::function<bool(int id)> is_outer;
  std::vector<int> outer;

  std::string fresh(const std::string& hint);
  std::string lasting(const std::string& hint);  // which no Scope frees
  // The name of a symbol or an array, chosen when it is first asked for.
  const std::string& of(const Atom& symbol) { return of(symbol.id, symbol.name.empty() ? "i" : symbol.name); }
  const std::string& of(const Value& value) { return of(value->id, value->name); }
  void alias(const Value& value, const Value& same) { by_id_[value->id] = of(same); }

  // Names taken while one of these lives are free again afterwards.
  class Scope {
   public:
    explicit Scope(Names& names) : names_(names), mark_(names.stack_.size()) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    Names& names_;
    size_t mark_;
  };

 private:
  struct Taken {
    std::string name;
    int id = -1;
  };
  const std::string& of(int id, const std::string& hint);

  std::function<bool(const std::string&)> is_reserved_;
  std::map<int, std::string> by_id_;
  std::set<std::string> taken_;
  std::vector<Taken> stack_;
  int count_ = 0;
};

}  // namespace tilewright::ir
