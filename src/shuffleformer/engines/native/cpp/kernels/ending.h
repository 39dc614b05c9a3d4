// What a product does with each vector of its result.
#pragma once

#include "gelu.h"

namespace shuffleformer {
namespace {

template <Ending End>
INLINE void write_output(float* out, Floats y) {
  if constexpr (End == Ending::kGelu) y = gelu(y);
  store(out, End == Ending::kAdd ? add(y, load(out)) : y);
}

}  // namespace
}  // namespace shuffleformer
