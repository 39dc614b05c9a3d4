// The layers of a training step, each with its gradients. They own nothing, every array is contiguous, and no result
// depends on the size of the team.
#pragma once

#include "product.h"

namespace shuffleformer::training {

// y = GELU(x up' + up_bias) down' + down_bias. Both widths are multiples of kAlign.
struct Ffn {
  const Kernels& kernels;
  int tokens, width, hidden;
  const float *x, *up, *down;  // tokens × width, hidden × width, width × hidden

  // What `backward` writes. `x` may be null, and so may the other four together.
  struct Gradients {
    float *x, *up, *up_bias, *down, *down_bias;
  };

  // `before`, tokens × hidden, gets GELU's input unless it is null.
  void forward(const float* up_bias, const float* down_bias, float* before, float* y, Team team) const;
  void backward(const float* before, const float* y_gradient, const Gradients& out, Team team) const;
};

// What the other layers' `backward` writes. `x` may be null, and so may the other two together.
struct Gradients {
  float *x, *weight, *bias;
};

// Of an odd size, and padded by half of it. Both widths are multiples of kAlign.
struct Convolution {
  const Kernels& kernels;
  Map x;
  const float* weight;  // outputs × size × size × channels
  int outputs, size, stride;

  int depth() const { return size * size * x.channels; }
  Map output_shape() const { return {x.images, (x.height - 1) / stride + 1, (x.width - 1) / stride + 1, outputs}; }
  void forward(const float* bias, float* y, Team team) const;
  void backward(const float* y_gradient, const Gradients& out, Team team) const;
};

// The shuffle mixer as a 3×3 convolution within cells of four channels, in floats. The width is a multiple of kAlign.
struct Mixer {
  const Kernels& kernels;
  Map x;
  const float* weight;  // 3 × 3 × 4 places in a cell × channels

  void forward(const float* bias, float* y, Team team) const;
  void backward(const float* y_gradient, const Gradients& out, Team team) const;
};

// Layer norm. The width is a multiple of kAlign.
struct Norm {
  const Kernels& kernels;
  Map x;
  const float* weight;

  void forward(const float* bias, float* y, Team team) const;
  void backward(const float* y_gradient, const Gradients& out, Team team) const;
};

}  // namespace shuffleformer::training
