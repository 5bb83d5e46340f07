// Sums of products over labelled axes: what matmul and einsum both come to.
#pragma once

#include "frontend/operation.h"

namespace tilewright::frontend {

using Labels = std::vector<int>;

// Axes with one label move together. An axis of static size 1 whose label is longer is broadcast.
struct Factor {
  Tensor tensor;
  Labels labels;
};

// Broadcasts one more axis into the dimension of its label.
void extend(const Operation& op, std::map<int, Dimension>& extents, int label, const Dimension& dim,
            const Message& otherwise);

// `extents` has each label's dimension, which the caller has matched against the factors'.
Tensor contract(const Operation& op, const std::map<int, Dimension>& extents, std::vector<Factor> factors,
                const Labels& output);

}  // namespace tilewright::frontend
