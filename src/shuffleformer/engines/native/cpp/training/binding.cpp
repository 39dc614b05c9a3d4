// The functions of the extension module that a training step calls. A result that is None is not computed.
#include "../binding.h"

#include "../processor.h"
#include "layers.h"

namespace shuffleformer::training {
namespace {

using Strided = nb::ndarray<const float, nb::ndim<2>, nb::device::cpu>;
using Result = std::optional<nb::ndarray<float, nb::c_contig, nb::device::cpu>>;

template <class Array>
auto* values_of(const Array& array, size_t rows, size_t columns = 1) {
  require(array.size() == rows * columns, "an array has the wrong size");
  return array.data();
}

float* values_of(const Result& array, size_t rows, size_t columns = 1) {
  return array ? values_of(*array, rows, columns) : nullptr;
}

int length_of(size_t length, int multiple = 1) {
  require(length > 0 && length < 1 << 30 && length % multiple == 0, "an array has a size that the kernels do not take");
  return int(length);
}

Team team_of(int threads) { return Team::of_openmp(length_of(threads)); }

const Kernels& kernels_of(const std::string& instruction_set) {
  const Kernels& kernels = kernels_named(instruction_set);
  require(kernels.quantise_columns, instruction_set + " has no kernels for training");
  return kernels;
}

Operand operand_of(const Strided& array, int multiple) {
  const bool by_columns = array.stride(1) != 1;
  require(array.stride(!by_columns) == 1 && array.stride(by_columns) > 0, "a matrix is neither by rows nor by columns");
  return {array.data(), size_t(array.stride(by_columns)), length_of(array.shape(0), by_columns ? kAlign : multiple),
          length_of(array.shape(1)), by_columns};
}

void product(const std::string& instruction_set, int threads, const Strided& left, const Strided& right,
             const Result& out) {
  static thread_local Factor factor;
  const Operand rows = operand_of(left, 1), outputs = operand_of(right, kAlign);
  float* values = values_of(out, rows.rows, outputs.rows);
  require(rows.depth == outputs.depth && values, "the matrices do not fit each other");
  nb::gil_scoped_release released;
  factor.assign(kernels_of(instruction_set), outputs, nullptr, team_of(threads));
  factor.multiply(rows, values, outputs.rows, false, team_of(threads));
}

Ffn ffn_of(const std::string& instruction_set, const Input& x, const Input& up, const Input& down) {
  require(x.ndim() == 2 && up.ndim() == 2, "tokens and weights are matrices");
  const int tokens = length_of(x.shape(0)), width = length_of(x.shape(1), kAlign),
            hidden = length_of(up.shape(0), kAlign);
  return {kernels_of(instruction_set),   tokens, width, hidden, x.data(), values_of(up, hidden, width),
          values_of(down, width, hidden)};
}

void ffn_forward(const std::string& instruction_set, int threads, const Input& x, const Input& up, const Input& down,
                 const Input& up_bias, const Input& down_bias, const Result& before, const Result& y) {
  const Ffn ffn = ffn_of(instruction_set, x, up, down);
  nb::gil_scoped_release released;
  ffn.forward(values_of(up_bias, ffn.hidden), values_of(down_bias, ffn.width),
              values_of(before, ffn.tokens, ffn.hidden), values_of(y.value(), ffn.tokens, ffn.width), team_of(threads));
}

void ffn_backward(const std::string& instruction_set, int threads, const Input& x, const Input& up, const Input& down,
                  const Input& before, const Input& y_gradient, const Result& x_gradient, const Result& up_gradient,
                  const Result& up_bias_gradient, const Result& down_gradient, const Result& down_bias_gradient) {
  const Ffn ffn = ffn_of(instruction_set, x, up, down);
  const Ffn::Gradients out{values_of(x_gradient, ffn.tokens, ffn.width), values_of(up_gradient, ffn.hidden, ffn.width),
                           values_of(up_bias_gradient, ffn.hidden), values_of(down_gradient, ffn.width, ffn.hidden),
                           values_of(down_bias_gradient, ffn.width)};
  require(!out.up == !out.up_bias && !out.up == !out.down && !out.up == !out.down_bias,
          "the weights' gradients come together");
  nb::gil_scoped_release released;
  ffn.backward(values_of(before, ffn.tokens, ffn.hidden), values_of(y_gradient, ffn.tokens, ffn.width), out,
               team_of(threads));
}

// Makes the layer, and calls `use` with it and its output's shape. Only a convolution has a size and a stride.
template <class Use>
void with_layer(const std::string& instruction_set, const std::string& kind, int size, int stride, const Input& x,
                const Input& weight, const Use& use) {
  const Kernels& kernels = kernels_of(instruction_set);
  const Map map = map_of(x);
  const int width = length_of(map.channels, kAlign);
  if (kind == "convolution") {
    require(weight.ndim() == 2 && size > 0 && size % 2 && size < 64, "a convolution has a matrix and an odd size");
    length_of(size_t(size) * size * width);
    const Convolution layer{kernels, map, weight.data(), length_of(weight.shape(0), kAlign), size, length_of(stride)};
    values_of(weight, layer.outputs, layer.depth());
    return use(layer, layer.output_shape());
  }
  if (kind == "mixer") return use(Mixer{kernels, map, values_of(weight, 36, width)}, map);
  require(kind == "norm", "there is no such layer");
  use(Norm{kernels, map, values_of(weight, width)}, map);
}

void forward(const std::string& instruction_set, int threads, const std::string& kind, int size, int stride,
             const Input& x, const Input& weight, const Input& bias, const Result& y) {
  nb::gil_scoped_release released;
  with_layer(instruction_set, kind, size, stride, x, weight, [&](const auto& layer, const Map& shape) {
    layer.forward(values_of(bias, shape.channels), values_of(y.value(), shape.size()), team_of(threads));
  });
}

void backward(const std::string& instruction_set, int threads, const std::string& kind, int size, int stride,
              const Input& x, const Input& weight, const Input& y_gradient, const Result& x_gradient,
              const Result& weight_gradient, const Result& bias_gradient) {
  nb::gil_scoped_release released;
  with_layer(instruction_set, kind, size, stride, x, weight, [&](const auto& layer, const Map& shape) {
    const Gradients out{values_of(x_gradient, x.size()), values_of(weight_gradient, weight.size()),
                        values_of(bias_gradient, shape.channels)};
    require(!out.weight == !out.bias, "the weights' gradients come together");
    layer.backward(values_of(y_gradient, shape.size()), out, team_of(threads));
  });
}

}  // namespace

void bind(nb::module_& module) {
  const auto in = nb::arg();
  const auto out = nb::arg().noconvert().none();
  module.def("product", product, in, in, in, in, out);
  module.def("ffn_forward", ffn_forward, in, in, in, in, in, in, in, out, out);
  module.def("ffn_backward", ffn_backward, in, in, in, in, in, in, in, out, out, out, out, out);
  module.def("forward", forward, in, in, in, in, in, in, in, in, out);
  module.def("backward", backward, in, in, in, in, in, in, in, in, out, out, out);
}

}  // namespace shuffleformer::training
