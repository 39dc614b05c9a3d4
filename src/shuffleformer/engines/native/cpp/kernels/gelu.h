// GELU, within 2e-4 of the exact one everywhere, on a multiple of 4 × kAlign values. Four vectors go together, to hide
// the latency.
#pragma once

namespace shuffleformer {
namespace {

#ifdef HAS_LOOKUP

constexpr double kPieceWidth = 0.3;
constexpr int kLastPiece = kLanes - 1;  // on either side of the one around zero

// By the Taylor series of the normal distribution function.
constexpr double exact_gelu(double x) {
  double sum = 0, term = x;
  for (int n = 0; n < 80; n++, term *= -x * x / (2 * n)) sum += term / (2 * n + 1);
  return x * (0.5 + 0.3989422804014327 * sum);
}

// Each piece's parabola meets GELU at three Chebyshev points. The outermost pieces are ReLU, and go on for ever.
struct Parabolas {
  float squares[2 * kLanes] = {}, slopes[2 * kLanes] = {}, constants[2 * kLanes] = {};

  constexpr Parabolas() {
    for (int piece = 1; piece < 2 * kLastPiece; piece++) {
      const double x = (piece - kLastPiece) * kPieceWidth, reach = 0.433 * kPieceWidth;
      const double below = exact_gelu(x - reach), at = exact_gelu(x), above = exact_gelu(x + reach);
      const double square = (below + above - 2 * at) / (2 * reach * reach), slope = (above - below) / (2 * reach);
      squares[piece] = float(square), slopes[piece] = float(slope - 2 * square * x);
      constants[piece] = float(at - (slope - square * x) * x);
    }
    slopes[2 * kLastPiece] = 1;
  }
};

void gelu(const float* x, int count, float* out) {
  static constexpr Parabolas kPieces;
  const Table squares(kPieces.squares), slopes(kPieces.slopes), constants(kPieces.constants);
  for (const float* end = x + count; x < end; x += 4 * kLanes, out += 4 * kLanes) {
    Floats pieces[4];
    UNROLL
    for (int i = 0; i < 4; i++) pieces[i] = clamp(load(x + i * kLanes), splat(float(kLastPiece * kPieceWidth)));
    UNROLL
    for (Floats& piece : pieces) {  // rounded into the lowest bits
      piece = fma(piece, splat(float(1 / kPieceWidth)), splat((1 << 23) + kLastPiece));
    }
    Floats sums[4];
    UNROLL
    for (int i = 0; i < 4; i++) sums[i] = fma(squares[pieces[i]], load(x + i * kLanes), slopes[pieces[i]]);
    UNROLL
    for (int i = 0; i < 4; i++) store(out + i * kLanes, fma(sums[i], load(x + i * kLanes), constants[pieces[i]]));
  }
}

#else

// An odd polynomial for the normal distribution function less a half, which reaches a half at the limit.
constexpr float kGeluLimit = 3.9f;
constexpr float kGeluSeries[] = {2.724282461e-08f, -1.822050343e-06f, 5.231353347e-05f, -8.556605576e-04f,
                                 8.972965397e-03f, -6.501721875e-02f, 3.982138801e-01f};

// `min` and `max` return their second argument if it is NaN, so the data comes second.
void gelu(const float* x, int count, float* out) {
  for (const float* end = x + count; x < end; x += 4 * kLanes, out += 4 * kLanes) {
    Floats clamped[4], squares[4], series[4];
    UNROLL
    for (int i = 0; i < 4; i++) {
      clamped[i] = min(splat(kGeluLimit), max(splat(-kGeluLimit), load(x + i * kLanes)));
      squares[i] = mul(clamped[i], clamped[i]), series[i] = splat(kGeluSeries[0]);
    }
    UNROLL
    for (int term = 1; term < 7; term++) {
      UNROLL
      for (int i = 0; i < 4; i++) series[i] = fma(series[i], squares[i], splat(kGeluSeries[term]));
    }
    UNROLL
    for (int i = 0; i < 4; i++) {
      Floats floored = max(splat(-kGeluLimit), load(x + i * kLanes));
      store(out + i * kLanes, mul(floored, fma(series[i], clamped[i], splat(0.5f))));
    }
  }
}

#endif

}  // namespace
}  // namespace shuffleformer
