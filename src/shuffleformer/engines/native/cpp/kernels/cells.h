// The shuffle mixer in training, in floats: a 3×3 convolution within cells of four channels, and its weights' gradient.
#pragma once

namespace shuffleformer {
namespace {

// What one place of one row's cells adds to `Tokens` outputs. `x` lies under the first, and the ends may be padding.
template <int Place, int Tokens>
INLINE void add_place(const float* x, ptrdiff_t stride, bool has_left, bool has_right, const float* taps,
                      Floats (&sums)[Tokens]) {
  taps += Place * stride;
  const Floats left = load(taps), middle = load(taps + 4 * stride), right = load(taps + 8 * stride);
  if (has_left) sums[0] = fma(load_place<Place>(x - stride), left, sums[0]);
  UNROLL
  for (int token = 0; token < Tokens; token++) {
    const Floats value = load_place<Place>(x + token * stride);
    if (token > 0) sums[token - 1] = fma(value, right, sums[token - 1]);
    sums[token] = fma(value, middle, sums[token]);
    if (token + 1 < Tokens) sums[token + 1] = fma(value, left, sums[token + 1]);
  }
  if (has_right) sums[Tokens - 1] = fma(load_place<Place>(x + Tokens * stride), right, sums[Tokens - 1]);
}

// One row from `column` on: the longest strips that fit, then shorter ones. `y` is its number within its image.
template <int Tokens>
void convolve_row(const Band& band, const float* x, int y, int column, const float* weight, const float* bias,
                  float* out) {
  const ptrdiff_t stride = band.channels, line = stride * band.width;
  const int top = y > 0 ? -1 : 0, bottom = y + 1 < band.height ? 1 : 0;
  for (; column + Tokens <= band.width; column += Tokens) {
    const bool has_left = column > 0, has_right = column + Tokens < band.width;
    for (int channel = 0; channel < stride; channel += kLanes) {
      Floats sums[Tokens];
      UNROLL
      for (Floats& sum : sums) sum = load(bias + channel);
      for (int row = top; row <= bottom; row++) {
        const float *under = x + row * line + column * stride + channel,
                    *taps = weight + (row + 1) * 12 * stride + channel;
        add_place<0>(under, stride, has_left, has_right, taps, sums);
        add_place<1>(under, stride, has_left, has_right, taps, sums);
        add_place<2>(under, stride, has_left, has_right, taps, sums);
        add_place<3>(under, stride, has_left, has_right, taps, sums);
      }
      UNROLL
      for (int token = 0; token < Tokens; token++) store(out + (column + token) * stride + channel, sums[token]);
    }
  }
  if constexpr (Tokens > 1) convolve_row<Tokens == 8 ? 4 : 1>(band, x, y, column, weight, bias, out);
}

void convolve_cells(const Band& band, const float* weight, const float* bias, float* out) {
  const ptrdiff_t line = ptrdiff_t(band.channels) * band.width;
  for (int row = 0; row < band.rows; row++) {
    convolve_row<8>(band, band.values + row * line, (band.first + row) % band.height, 0, weight, bias,
                    out + row * line);
  }
}

// `gradients` are those of the three outputs that read `x`, from left to right.
template <int Place>
INLINE void correlate_place(const float* x, const Floats (&gradients)[3], Floats (&sums)[12]) {
  const Floats value = load_place<Place>(x);
  UNROLL
  for (int column = 0; column < 3; column++)
    sums[4 * column + Place] = fma(value, gradients[2 - column], sums[4 * column + Place]);
}

void correlate_cells(const Band& band, const float* y_gradient, float* out) {
  const ptrdiff_t stride = band.channels, line = stride * band.width;
  for (int channel = 0; channel < stride; channel += kLanes) {
    for (int offset = -1; offset <= 1; offset++) {
      Floats sums[12];
      UNROLL
      for (Floats& sum : sums) sum = splat(0);
      for (int row = 0, y = band.first; row < band.rows; row++, y = y + 1 < band.height ? y + 1 : 0) {
        if (y + offset < 0 || y + offset >= band.height) continue;
        const float *x = band.values + (row + offset) * line + channel, *gradient = y_gradient + row * line + channel;
        Floats gradients[3] = {splat(0), splat(0), load(gradient)};
        for (ptrdiff_t at = 0; at < line; at += stride) {
          gradients[0] = gradients[1], gradients[1] = gradients[2];
          gradients[2] = at + stride < line ? load(gradient + at + stride) : splat(0);
          correlate_place<0>(x + at, gradients, sums), correlate_place<1>(x + at, gradients, sums);
          correlate_place<2>(x + at, gradients, sums), correlate_place<3>(x + at, gradients, sums);
        }
      }
      UNROLL
      for (int tap = 0; tap < 12; tap++) store(out + ((offset + 1) * 12 + tap) * stride + channel, sums[tap]);
    }
    Floats bias = splat(0);
    for (ptrdiff_t at = channel; at < band.rows * line; at += stride) bias = add(bias, load(y_gradient + at));
    store(out + 36 * stride + channel, bias);
  }
}

}  // namespace
}  // namespace shuffleformer
