// A convolution padded by half its size, as a matrix product over gathered patches.
#pragma once

#include "map.h"
#include "matrix.h"

namespace shuffleformer {

// PyTorch's (outputs, inputs, size, size) weights, with y = gain × convolution + bias.
struct FloatConvolution {
  Tensor weight;
  int inputs, outputs, size, stride;
  std::vector<float> bias, gain;
};

// Reads `name`.weight and `name`.bias.
FloatConvolution fetch_convolution(const Lowering& lowering, const std::string& name, int inputs, int outputs, int size,
                                   int stride = 1);

// Features `first` to `first + depth` of the patches under `count` output tokens, padded with zeros.
void gather_patches(const Map& input, const Map& output, int size, int stride, size_t token, int count, int first,
                    int depth, float* patches);

class Convolution {
 public:
  Convolution(const FloatConvolution& source, const Arithmetic& arithmetic, const Lowering& lowering);

  // The output's channels are padded to a multiple of kAlign.
  Map output_shape(const Map& input) const;
  void run(const Map& input, const Map& output, Team team) const;

 private:
  int size_, stride_;
  std::vector<Matrix> slices_;
};

// Runs a Convolution or a Winograd, with its output in `buffer`.
template <class Layer>
Map convolve(const Layer& convolution, const Map& input, Buffer& buffer, Team team) {
  Map output = convolution.output_shape(input).in(buffer);
  convolution.run(input, output, team);
  return output;
}

}  // namespace shuffleformer
