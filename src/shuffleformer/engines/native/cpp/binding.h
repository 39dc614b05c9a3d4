// What both halves of the extension module share.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <stdexcept>

#include "map.h"

namespace nb = nanobind;

namespace shuffleformer {

using Input = nb::ndarray<const float, nb::c_contig, nb::device::cpu>;

inline void require(bool condition, const std::string& message) {
  if (!condition) throw std::invalid_argument(message);
}

template <class Array>
Map map_of(const Array& array) {
  require(array.ndim() == 4, "a map has four dimensions");
  for (size_t i = 0; i < 4; i++) require(array.shape(i) > 0 && array.shape(i) < 1 << 28, "a map is empty or too large");
  float* values = const_cast<float*>(array.data());
  return {int(array.shape(0)), int(array.shape(1)), int(array.shape(2)), int(array.shape(3)), values};
}

namespace training {
void bind(nb::module_& module);
}

}  // namespace shuffleformer
