#include "frontend/gather.h"

#include "frontend/assign.h"
#include "frontend/nest.h"
#include "frontend/scalar.h"
#include "frontend/types.h"
#include "frontend/view.h"

namespace tilewright {
namespace frontend {
namespace {

const Tensor* index_tensor(const Subscript& subscript) {
  const auto* item = std::get_if<IndexTensor>(&subscript);
  return item != nullptr && item->tensor.rank() > 0 ? &item->tensor : nullptr;
}

// Indices into one axis of a tensor, which the kernel has checked.
class Indices {
 public:
  Indices(const Operation& op, const Tensor& indices, const Tensor& x, int axis, bool optional)
      : checked_(validate(op, indices, x, axis, optional)), optional_(optional) {
    const auto size = dims(x)[axis].size.constant();
    bounds_ = {0, size ? std::max<int64_t>(*size, 1) - 1 : range(checked_.dtype()).high};
  }

  [[nodiscard]] const Tensor& checked() const { return checked_; }
  // The index at the last axes of `point`.
  [[nodiscard]] Index at(const std::vector<Index>& point) const {
    return ir::lookup(handle(checked_).element({point.end() - checked_.rank(), point.end()}), bounds_,
                      optional_);
  }

 private:
  static Tensor validate(const Operation& op, const Tensor& indices, const Tensor& x, int axis,
                         bool optional) {
    op.require_indices(indices);
    ir::Failure failure{.is_index_error = true, .message = {text(op.name(), ": index "), 0, " in "}};
    std::map<int, ir::Value> late;
    const auto mention = [&](const Tensor& tensor, const char* unnamed) {
      if (tensor.name().empty() && handle(tensor).storage)
        late[length(failure.message)] = handle(tensor).storage->value;
      failure.message.emplace_back(tensor.name().empty() ? unnamed : tensor.name());
    };
    mention(indices, "the indices");
    failure.message.emplace_back(text(" is out of range for axis ", axis, " of "));
    mention(x, "a tensor");
    failure.message.insert(failure.message.end(), {", which has size ", 1});

    const DType dtype = reduction_type(indices.dtype());
    Nest nest(op, dims(indices));
    const Item item = nest.read(indices, dtype);
    const int number = op.graph()->add(std::move(failure), late);
    return nest.emit(ir::Validate{dims(x)[axis].size, optional, number}, {item}, dtype);
  }

  Tensor checked_;
  bool optional_;
  ir::Interval bounds_;
};

// The elements of `base` that index tensors pick. The axes of those tensors, broadcast together, replace the
// axes that they index, and stand at `position`.
class Selection {
 public:
  Selection(const Operation& op, const Tensor& x, const std::vector<Subscript>& subscripts) : base_(x) {
    // Beside an index tensor, a number counts as one too.
    const auto is_pick = [](const Subscript& s) {
      return std::holds_alternative<IndexTensor>(s) || std::holds_alternative<Index>(s);
    };
    std::vector<Subscript> basic = subscripts;
    std::ranges::replace_if(basic, [](const Subscript& s) { return index_tensor(s) != nullptr; }, Slice{});
    base_ = subscript(op, x, basic);

    const auto consumes = [&](const Subscript& s) { return is_pick(s) || std::holds_alternative<Slice>(s); };
    const int skipped = x.rank() - std::ranges::count_if(subscripts, consumes);
    std::vector<Tensor> tensors;
    int source = 0;  // an axis of x
    int axis = 0;    // of the base
    int runs = 0;    // of picks that stand side by side
    for (size_t i = 0; i < subscripts.size(); ++i) {
      const Subscript& item = subscripts[i];
      if (is_pick(item) && (i == 0 || !is_pick(subscripts[i - 1]))) position_ = ++runs == 1 ? axis : 0;
      if (const Tensor* indices = index_tensor(item)) {
        picks_.emplace(axis, Indices(op, *indices, x, source, false));
        tensors.push_back(*indices);
      }
      const int width = std::holds_alternative<Ellipsis>(item) ? skipped : 1;
      source += std::holds_alternative<NewAxis>(item) ? 0 : width;
      axis += is_pick(basic[i]) ? 0 : width;
    }
    arrange(op, op.broadcast(tensors));
  }

  Selection(const Operation& op, const Along& along, const Tensor& indices, bool optional)
      : base_(along.x), position_(along.axis) {
    picks_.emplace(along.axis, Indices(op, indices, along.x, along.axis, optional));
    arrange(op, dims(indices));
  }

  [[nodiscard]] Tensor read(const Operation& op, const std::optional<Tensor>& fill = std::nullopt) const {
    const DType dtype = base_.dtype();
    Nest nest(op, dims_);
    const Item item = nest.read(base_, dtype, source(nest.point()));
    if (!fill) return nest.map(item);
    const auto& [axis, indices] = *picks_.begin();
    const Item otherwise = nest.read(*fill, dtype);
    if (dims(base_)[axis].size == 0) return nest.map(otherwise);
    const Item index = nest.read(indices.checked(), indices.checked().dtype(), leading(nest.point()));
    return nest.map(select(call(Fn::LessEqual, index.constant(0), index), item, otherwise));
  }

  // `sum_type`, if given, is the type in which the value is added to what is there.
  void write(const Operation& op, const Tensor& given, std::optional<DType> sum_type = std::nullopt) const {
    const Tensor value = begin_store(op, base_, fit_value(op, base_, given, dims_));
    Nest nest(op, dims_);
    const std::vector<Index> point = source(nest.point());
    ir::Element target = handle(base_).element(point);
    // A view drops its index into an axis of size 1. That is 0, but must stay: it orders or skips the points.
    for (const auto& [axis, indices] : picks_) {
      bool kept = false;
      for (const Index& index : target.at) {
        ir::for_each_lookup(index, [&, &checked = indices.checked()](const ir::Atom& atom) {
          kept = kept || atom.array == handle(checked).storage->value;
        });
      }
      if (kept) continue;
      if (target.at.empty()) op.fail("a tensor of rank 0 cannot be written through indices");
      target.at[0] = target.at[0] + point[axis];
    }
    Item item = nest.read(value, sum_type.value_or(base_.dtype()));
    if (sum_type)
      item = call(sum_type == DType::Bool ? Fn::BitOr : Fn::Add, nest.read(target).to(*sum_type), item);
    nest.store(target, item.to(base_.dtype()));
  }

  // The same, for a base whose type is too narrow to add in. The sums are made in a wide buffer, which has a
  // slot for each indexed position or else for each index, so that it outgrows neither base nor selection.
  void add_widely(const Operation& op, const Tensor& given, DType sum_type) const {
    const Index count = ir::product(sizes(picked()));
    if (ir::provably_at_most(count, 1)) return write(op, given, sum_type);
    const Tensor value = fit_value(op, base_, given, dims_);

    // Single elements are cheaper to give spare slots than to sort.
    constexpr int64_t kSpareSlots = 8;
    const bool picks_rows = length(dims_) > picked_rank_;
    const Index positions = ir::product(indexed_sizes());
    const Index most = picks_rows ? count : count * kSpareSlots;
    const Index is_sparse = min(max(positions - most, 0), 1);
    Tensor slots = flat_positions(op);
    if (is_sparse != 0) {
      const Tensor ranks = picks_rows ? representatives(op) : ranks_of(op, slots, count * is_sparse);
      slots = is_sparse == 1 ? ranks : where(index_scalar(op, is_sparse, DType::Bool, true), ranks, slots);
    }

    Dims shape = dims_;
    shape.erase(shape.begin() + position_ + 1, shape.begin() + position_ + picked_rank_);
    shape[position_] = {min(positions, most)};
    const Tensor sums = op.wrap(allocate(op, "sums", sum_type, sizes(shape)), shape);
    const Selection in_sums(op, Along(op, sums, position_), slots, false);
    in_sums.write(op, read(op));
    in_sums.write(op, value, sum_type);
    write(op, in_sums.read(op));
  }

 private:
  static ir::Value allocate(const Operation& op, const char* name, DType dtype, const Shape& shape) {
    ir::Value buffer = op.function().new_buffer(name, dtype, shape);
    op.emit({.kind = ir::Alloc{}, .results = {buffer}});
    return buffer;
  }

  [[nodiscard]] Dims picked() const {
    return {dims_.begin() + position_, dims_.begin() + position_ + picked_rank_};
  }

  [[nodiscard]] Shape indexed_sizes() const {
    Shape all;
    for (const auto& [axis, indices] : picks_) all.push_back(dims(base_)[axis].size);
    return all;
  }

  // Of each point of the index tensors, in the indexed axes.
  [[nodiscard]] Tensor flat_positions(const Operation& op) const {
    Nest nest(op, picked());
    Item position = nest.iota(0);
    for (const auto& [axis, indices] : picks_)
      position = position * nest.iota(dims(base_)[axis].size) + nest.read(indices.checked(), DType::Int64);
    return nest.map(position);
  }

  // These two number the points of the index tensors, below their count, so that only duplicates are equal.
  // This one takes a table with an entry for each row of the base.
  [[nodiscard]] Tensor representatives(const Operation& op) const {
    const ir::Value table = allocate(op, "representatives", DType::Int64, indexed_sizes());
    const auto entry = [&](const Nest& nest) {
      ir::Element element{table, {}};
      for (const auto& [axis, indices] : picks_) element.at.push_back(indices.at(nest.point()));
      return element;
    };
    Nest claim(op, picked());
    Index number;
    for (int axis = 0; axis < picked_rank_; ++axis)
      number = number * picked()[axis].size + claim.point()[axis];
    claim.store(entry(claim), claim.iota(number));
    Nest find(op, picked());
    return find.map(find.read(entry(find)));
  }

  // This one sorts the first `count` of them: all, or none in a call that has no use for the result.
  static Tensor ranks_of(const Operation& op, const Tensor& positions, const Index& count) {
    return searchsorted(sort(subscript(op, flatten(op, positions), {Slice{0, count}})), positions);
  }

  void arrange(const Operation& op, const Dims& picked) {
    for (int axis = 0; axis < base_.rank(); ++axis) {
      if (!picks_.contains(axis)) dims_.push_back(dims(base_)[axis]);
    }
    dims_.insert(dims_.begin() + position_, picked.begin(), picked.end());
    picked_rank_ = length(picked);
    op.check_rank(dims_);
  }

  // Up to the end of the index tensors' axes.
  [[nodiscard]] std::vector<Index> leading(const std::vector<Index>& point) const {
    return {point.begin(), point.begin() + position_ + picked_rank_};
  }

  // The point of the base for a point of the selection.
  [[nodiscard]] std::vector<Index> source(const std::vector<Index>& point) const {
    std::vector<Index> at = point;
    at.erase(at.begin() + position_, at.begin() + position_ + picked_rank_);
    for (const auto& [axis, indices] : picks_) at.insert(at.begin() + axis, indices.at(leading(point)));
    return at;
  }

  Tensor base_;
  std::map<int, Indices> picks_;  // by axis of the base
  int position_ = 0;
  int picked_rank_ = 0;
  Dims dims_;
};

}  // namespace

bool is_advanced(const std::vector<Subscript>& subscripts) {
  return std::ranges::any_of(subscripts, [](const Subscript& s) { return index_tensor(s) != nullptr; });
}

Tensor gather(const Operation& op, const Tensor& x, const std::vector<Subscript>& subscripts) {
  return Selection(op, x, subscripts).read(op);
}

void scatter(const Operation& op, const Tensor& target, const std::vector<Subscript>& subscripts,
             const Tensor& value) {
  Selection(op, target, subscripts).write(op, value);
}

}  // namespace frontend

using namespace frontend;

Tensor take(const Tensor& x, const Tensor& indices, std::optional<int> axis,
            const std::optional<Tensor>& fill) {
  const Operation op("take", {x, indices, fill.value_or(x)});
  if (fill && fill->rank() > 0) op.fail("the fill must be a scalar, not ", *fill);
  return Selection(op, Along(op, x, axis), indices, fill.has_value()).read(op, fill);
}

void put(const Tensor& target, const Tensor& indices, const Tensor& values, int axis) {
  const Operation op("put", {target, indices, values});
  Selection(op, Along(op, target, axis), indices, true).write(op, values);
}

void add_at(const Tensor& target, const std::vector<Subscript>& subscripts, const Tensor& values) {
  const Operation op("add_at", {target, values});
  const DType dtype = arithmetic_type(common_type({target, values}));
  require_elements(op, target);
  require_same_kind(op, target, dtype);
  const Selection selection(op, target, subscripts);
  ir::is_storage(target.dtype()) ? selection.add_widely(op, values, dtype)
                                 : selection.write(op, values, dtype);
}

Tensor take_along_axis(const Tensor& x, const Tensor& indices, std::optional<int> axis) {
  const Operation op("take_along_axis", {x, indices});
  const Along along(op, x, axis);
  if (indices.rank() != along.x.rank()) op.fail(along.x, " and its indices, ", indices, ", differ in rank");
  Dims result = dims(indices);
  for (int i = 0; i < indices.rank(); ++i) {
    const Dimension& dim = dims(along.x)[i];
    if (i == along.axis || dim.is_one()) continue;
    result[i] =
        result[i].is_one()
            ? dim
            : op.match(result[i], dim, say(x, " and its indices, ", indices, ", differ along axis ", i));
  }
  const Indices checked(op, indices, along.x, along.axis, false);
  Nest nest(op, result);
  std::vector<Index> point = nest.point();
  point[along.axis] = checked.at(nest.point());
  return nest.map(nest.read(along.x, x.dtype(), point));
}

Tensor bincount(const Tensor& x, const Index& length, const std::optional<Tensor>& weights) {
  const Operation op("bincount", x, weights);
  if (x.rank() != 1) op.fail("it takes a vector, not ", x);
  // The weights are added one by one, so only a wide sum is as accurate as the other sums.
  const DType dtype = weights ? DType::Float64 : DType::Int32;
  const Tensor bins = materialize(op, 0, op.dims({length}), dtype);
  bins.set_name("bins");
  Selection(op, Along(op, bins, 0), x, false).write(op, weights.value_or(1), dtype);
  return weights ? materialize(op, bins, dims(bins), promote(weights->dtype(), DType::Float32)) : bins;
}

}  // namespace tilewright
