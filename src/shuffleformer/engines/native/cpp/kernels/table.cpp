// Compiled once for each instruction set, with its flags. The build defines NAME and SIMD_HEADER.
#include SIMD_HEADER

#include "cells.h"
#include "columns.h"
#include "ending.h"
#include "mix.h"
#include "pointwise.h"
#include "quantise.h"
#include "training.h"
#include "winograd.h"

#ifdef FOR_AMX
#include "multiply_amx.h"
#else
#include "multiply.h"
#endif

#define QUOTED(name) #name
#define TEXT_OF(name) QUOTED(name)

namespace shuffleformer {
namespace {

template <class Integers>
constexpr Arithmetic kArithmetic = {Integers::kBytes,   Integers::kZero,    Integers::kRows,   Integers::kGroup,
                                    quantise<Integers>, multiply<Integers>, exercise<Integers>};

}  // namespace

extern const Kernels NAME;
const Kernels NAME = {
    TEXT_OF(NAME),
    2 * kLanes,
    Int16::kWideRows ? 3 * kLanes : 2 * kLanes,
    kArithmetic<Int16>,
    kHasInt8 ? kArithmetic<Int8> : Arithmetic{},
    normalise<4, float>,
    normalise<4, uint8_t>,
    mix,
    relu,
    blend,
    unfold,
    fold,
    activate,
    transpose,
#ifdef FOR_AMX  // where PyTorch's bf16 has the tiles too
    nullptr,
#else
    quantise_columns<Int16>,
#endif
    convolve_cells,
    correlate_cells,
    normalise_backward,
};

}  // namespace shuffleformer
