// Reads an einsum equation into labels. A letter's label is its code, and the axes under an ellipsis have the
// labels below kMaxRank, aligned at the right.
#include "frontend/contraction.h"

namespace tilewright {

using namespace frontend;

namespace {

constexpr size_t kMaxFactors = 64;
constexpr std::string_view kDots = "...";

bool is_letter(int c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

// The labels of one term, in which an ellipsis stands for `hidden` axes.
Labels parse(const Operation& op, std::string_view term, int hidden) {
  Labels labels;
  const size_t dots = term.find(kDots);
  for (size_t i = 0; i < term.size(); ++i) {
    if (i == dots) {
      for (int label = ir::kMaxRank - hidden; label < ir::kMaxRank; ++label) labels.push_back(label);
      i += kDots.size() - 1;
    } else if (is_letter(term[i])) {
      labels.push_back(term[i]);
    } else {
      op.fail("a term has only letters and at most one ellipsis, unlike '", term, "'");
    }
  }
  return labels;
}

std::vector<Factor> parse_inputs(const Operation& op, std::string_view terms,
                                 const std::vector<Tensor>& operands) {
  const auto count = std::ranges::count(terms, ',') + 1;
  if (count != length(operands))
    op.fail("the equation has ", count, " terms for ", operands.size(), " operands");
  std::vector<Factor> factors;
  for (const Tensor& operand : operands) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    const int letters = std::ranges::count_if(term, is_letter);
    factors.push_back({operand, parse(op, term, std::max(operand.rank() - letters, 0))});
    if (length(factors.back().labels) != operand.rank()) {
      op.fail("the term '", term, "' has ", letters, " indices for ", operand);
    }
  }
  return factors;
}

std::map<int, Dimension> measure(const Operation& op, const std::vector<Factor>& factors) {
  std::map<int, Dimension> extents;
  std::map<int, const Tensor*> sources;  // the operand that each extent is from
  for (const auto& [tensor, labels] : factors) {
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      const int label = labels[axis];
      const std::string index = is_letter(label) ? std::string(1, static_cast<char>(label)) : "";
      const std::string what = index.empty() ? "the ellipsis" : text("index '", index, "'");
      Dimension dim = dims(tensor)[axis];
      if (dim.name.empty()) dim.name = index;
      const Dimension& first = dims(tensor)[std::ranges::find(labels, label) - labels.begin()];
      op.match(first, dim, say(what, " is repeated over unequal axes of ", tensor));
      if (!extents.contains(label) || extents[label].is_one()) sources[label] = &tensor;
      extend(op, extents, label, dim,
             say(what, " has different sizes in ", *sources[label], " and ", tensor));
    }
  }
  return extents;
}

// The ellipsis, and then the letters that appear once, in order.
Labels implicit_output(std::string_view inputs, const std::map<int, Dimension>& extents) {
  Labels output;
  for (const auto& [label, extent] : extents) {
    if (!is_letter(label) || std::ranges::count(inputs, label) == 1) output.push_back(label);
  }
  return output;
}

Labels explicit_output(const Operation& op, std::string_view term, const std::map<int, Dimension>& extents) {
  const int hidden = std::distance(extents.begin(), extents.lower_bound(ir::kMaxRank));
  Labels output = parse(op, term, hidden);
  if (hidden > 0 && !contains(output, ir::kMaxRank - 1))
    op.fail("the output needs an ellipsis, as the inputs have one");
  for (const int label : output) {
    const char letter = static_cast<char>(label);
    if (!extents.contains(label)) op.fail("output index '", letter, "' is in no input");
    if (std::ranges::count(output, label) > 1) op.fail("output index '", letter, "' is repeated");
  }
  return output;
}

}  // namespace

Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands) {
  if (operands.empty()) throw CompileError("einsum: it needs at least one tensor");
  const Operation op("einsum", operands);
  if (operands.size() > kMaxFactors) op.fail("it takes at most ", kMaxFactors, " operands");
  std::string compact(equation);
  std::erase(compact, ' ');
  const size_t arrow = compact.find("->");
  const std::string inputs = compact.substr(0, arrow);

  std::vector<Factor> factors = parse_inputs(op, inputs, operands);
  const std::map<int, Dimension> extents = measure(op, factors);
  const Labels output = arrow == std::string::npos ? implicit_output(inputs, extents)
                                                   : explicit_output(op, compact.substr(arrow + 2), extents);
  return contract(op, extents, std::move(factors), output);
}

}  // namespace tilewright
