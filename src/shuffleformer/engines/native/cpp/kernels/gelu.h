// GELU, within 2e-4 of the exact one everywhere.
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

constexpr Parabolas kPieces;

INLINE Floats gelu(Floats x) {
  const Floats clamped = clamp(x, splat(float(kLastPiece * kPieceWidth)));
  // Adding 2²³ rounds the piece's number into the lowest bits.
  const Floats piece = fma(clamped, splat(float(1 / kPieceWidth)), splat((1 << 23) + kLastPiece));
  const Floats slope = fma(look_up(kPieces.squares, piece), x, look_up(kPieces.slopes, piece));
  return fma(slope, x, look_up(kPieces.constants, piece));
}

#else

// GELU is ReLU less |x| times the normal distribution's tail, and the tail's eighth root is nearly a cubic.
constexpr float kGeluLimit = 4.5f;
constexpr float kTailRoot[] = {5.34880796e-03f, -4.05600817e-02f, -8.66537962e-02f, 9.16212765e-01f};

// `min` and `max` return their second argument if it is NaN, so the data comes second.
INLINE Floats gelu(Floats x) {
  const Floats distance = min(splat(kGeluLimit), abs(x));
  Floats tail = splat(kTailRoot[0]);
  UNROLL
  for (int term = 1; term < 4; term++) tail = fma(tail, distance, splat(kTailRoot[term]));
  UNROLL
  for (int i = 0; i < 3; i++) tail = mul(tail, tail);
  return fnma(distance, tail, max(splat(0), x));
}

#endif

}  // namespace
}  // namespace shuffleformer
