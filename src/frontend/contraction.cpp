#include "frontend/contraction.h"

#include <numeric>

#include "frontend/nest.h"
#include "frontend/types.h"
#include "frontend/view.h"

namespace tilewright {
namespace frontend {
namespace {

constexpr int kBroadcast = -1;  // in place of the label of an axis that is only read at 0

// The type to which both operands of a product are converted. Neither is ever rounded to fewer bits.
DType operand_type(DType a, DType b) {
  if (ir::fits_bfloat16(a) && ir::fits_bfloat16(b)) return DType::BFloat16;
  return promote(a, b) == DType::Bool ? DType::Int32 : promote(a, b);
}

// The distinct labels of `labels` for which `keep` holds, in order.
Labels filter(const Labels& labels, const std::function<bool(int)>& keep) {
  Labels result;
  for (const int label : labels) {
    if (label != kBroadcast && keep(label) && !contains(result, label)) result.push_back(label);
  }
  return result;
}

Labels chain(Labels a, const Labels& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Labels without(const Labels& labels, const Labels& excluded) {
  return filter(labels, [&](int label) { return !contains(excluded, label); });
}

Labels among(const Labels& labels, const Labels& included) {
  return filter(labels, [&](int label) { return contains(included, label); });
}

// The point of `factor` at a point of a space whose axes have these labels.
std::vector<Index> project(const Factor& factor, const Labels& labels, const std::vector<Index>& point) {
  std::vector<Index> at;
  for (const int label : factor.labels) {
    at.push_back(label == kBroadcast ? 0 : point[std::ranges::find(labels, label) - labels.begin()]);
  }
  return at;
}

class Contractor {
 public:
  Contractor(const Operation& op, const std::map<int, Dimension>& extents) : op_(op), extents_(extents) {}

  // One factor alone: a view, unless some axis is summed.
  [[nodiscard]] Tensor single(const Factor& a, const Labels& output) const {
    const DType dtype = a.tensor.dtype();
    if (!without(a.labels, output).empty()) {
      const DType wide = dtype == DType::Bool ? DType::Int32 : ir::accumulator_type(dtype);
      return convert(op_, sum_of_products({a}, output, wide), dtype == DType::Bool ? dtype : wide);
    }
    return view(op_, a.tensor, dims_of(output),
                [&](const std::vector<Index>& at) { return project(a, output, at); });
  }

  [[nodiscard]] Tensor pair(const Factor& a, const Factor& b, const Labels& output) const {
    DType dtype = operand_type(a.tensor.dtype(), b.tensor.dtype());
    const Labels for_a = chain(output, b.labels);
    const Labels for_b = chain(output, a.labels);
    // A sum that one factor takes on its own is not rounded back to the narrow type.
    if (!without(a.labels, for_a).empty() || !without(b.labels, for_b).empty())
      dtype = ir::accumulator_type(dtype);
    const Tensor result = sum_of_products({prepare(a, for_a, dtype), prepare(b, for_b, dtype)}, output,
                                          ir::accumulator_type(dtype));
    const bool bools = a.tensor.dtype() == DType::Bool && b.tensor.dtype() == DType::Bool;
    return bools ? convert(op_, result, DType::Bool) : result;
  }

 private:
  [[nodiscard]] Dims dims_of(const Labels& labels) const {
    Dims result;
    for (const int label : labels) result.push_back(extents_.at(label));
    return result;
  }

  // The factor in the given type, summed over the axes that nothing else needs.
  [[nodiscard]] Factor prepare(const Factor& a, const Labels& needed, DType dtype) const {
    if (without(a.labels, needed).empty()) return {convert(op_, a.tensor, dtype), a.labels};
    const Labels kept = among(a.labels, needed);
    return {sum_of_products({a}, kept, dtype), kept};
  }

  [[nodiscard]] Tensor sum_of_products(const std::vector<Factor>& factors, const Labels& output,
                                       DType result) const {
    const Labels summed = without(factors[0].labels, output);
    const Labels labels = chain(output, summed);
    std::vector<int> reduced(summed.size());
    std::iota(reduced.begin(), reduced.end(), length(output));
    Nest nest(op_, dims_of(labels), reduced, ir::Role::Reduced);

    const bool contracts = factors.size() == 2 && !summed.empty();
    std::vector<Item> items;
    items.reserve(factors.size());
    for (const Factor& factor : factors) {
      const DType dtype = contracts ? factor.tensor.dtype() : result;
      items.push_back(nest.read(factor.tensor, dtype, project(factor, labels, nest.point())));
    }
    if (contracts) return nest.emit(ir::Contract{}, items, result);
    return summed.empty() ? nest.map(items[0] * items[1]) : nest.emit(ir::Reduce{Fn::Add}, items, result);
  }

  const Operation& op_;
  const std::map<int, Dimension>& extents_;
};

}  // namespace

void extend(const Operation& op, std::map<int, Dimension>& extents, int label, const Dimension& dim,
            const Message& otherwise) {
  Dimension& extent = extents.try_emplace(label, dim).first->second;
  if (!dim.is_one()) extent = extent.is_one() ? dim : op.match(extent, dim, otherwise);
}

Tensor contract(const Operation& op, const std::map<int, Dimension>& extents, std::vector<Factor> factors,
                const Labels& output) {
  for (Factor& factor : factors) {
    for (int axis = 0; axis < factor.tensor.rank(); ++axis) {
      int& label = factor.labels[axis];
      if (dims(factor.tensor)[axis].is_one() && !extents.at(label).is_one()) label = kBroadcast;
    }
  }
  const Contractor contractor(op, extents);
  if (factors.size() == 1) return contractor.single(factors[0], output);

  // From the left, but a factor that shares an axis comes before one that would make an outer product.
  Factor product = factors[0];
  factors.erase(factors.begin());
  while (factors.size() > 1) {
    auto found = std::ranges::find_if(
        factors, [&](const Factor& f) { return !among(f.labels, product.labels).empty(); });
    if (found == factors.end()) found = factors.begin();
    const Factor next = *found;
    factors.erase(found);
    Labels needed = output;
    for (const Factor& later : factors) needed = chain(std::move(needed), later.labels);
    const Labels kept = among(chain(product.labels, next.labels), needed);
    product = {contractor.pair(product, next, kept), kept};
  }
  return contractor.pair(product, factors[0], output);
}

}  // namespace frontend

using namespace frontend;

Tensor matmul(const Tensor& a, const Tensor& b) {
  const Operation op("matmul", {a, b});
  if (a.rank() == 0 || b.rank() == 0)
    op.fail("it needs an axis in both ", a, " and ", b, "; use * for a scalar");

  // The batch axes are labelled by their positions.
  enum : uint8_t { kRows = ir::kMaxRank, kInner, kColumns };
  const int batch = std::max({a.rank() - 2, b.rank() - 2, 0});
  const auto labelled = [&](const Tensor& x, int first, int second) {
    Labels labels(std::max(x.rank() - 2, 0));
    std::iota(labels.begin(), labels.end(), batch - length(labels));
    return Factor{x, chain(labels, x.rank() == 1 ? Labels{kInner} : Labels{first, second})};
  };
  const std::vector<Factor> factors = {labelled(a, kRows, kInner), labelled(b, kInner, kColumns)};

  const Dimension& columns = dims(a).back();
  const Dimension& rows = dims(b)[std::max(b.rank() - 2, 0)];
  const auto called = [](const Tensor& x, std::string_view side) {
    return x.name().empty() ? text("the ", side, " operand") : x.name();
  };
  std::map<int, Dimension> extents;
  extents[kInner] =
      op.match(columns, rows,
               say(called(a, "left"), " has ", columns.size, " columns but ", called(b, "right"), " has ",
                   rows.size, " rows; their shapes are ", a.shape(), " and ", b.shape()));
  const Message unequal = say("cannot broadcast the batch axes of ", a, " and ", b);
  for (const auto& [tensor, labels] : factors) {
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      if (labels[axis] != kInner) extend(op, extents, labels[axis], dims(tensor)[axis], unequal);
    }
  }
  Labels output;
  for (const auto& [label, extent] : extents) {
    if (label != kInner) output.push_back(label);
  }
  return contract(op, extents, factors, output);
}

}  // namespace tilewright
