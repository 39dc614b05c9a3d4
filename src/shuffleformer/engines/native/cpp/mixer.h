// The first half of a block: x += mixer(norm(x)), in place.
//
// A normalised copy of the whole map would not stay in the cache. So each thread goes down a band of tokens and keeps
// only the few normalised rows around its place. Rows that two bands need are normalised before either changes them.
#pragma once

#include "map.h"
#include "matrix.h"

namespace shuffleformer {

class Mixer {
 public:
  Mixer(const Lowering& lowering, const std::string& block, int width, int size, const std::vector<float>& scale);

  // The rows at the edges between bands. `starts` has the first token of each band but the first.
  class Edges {
   public:
    Edges(const Mixer& mixer, const Map& stream, const std::vector<size_t>& starts, Team team);
    const uint8_t* find(size_t row) const;  // null if it is not one of them
    const uint8_t* zeros() const { return values_ + rows_.size() * row_size_; }

   private:
    std::vector<size_t> rows_;
    size_t row_size_;
    uint8_t* values_;
  };

  // One thread's way down a band. Each call of `mix` goes on where the last one ended.
  class Band {
   public:
    Band(const Mixer& mixer, const Map& stream, const Edges& edges, size_t start);
    void mix(size_t first, int count);

   private:
    uint8_t* slot(size_t row) const { return ring_ + row % window_.size() * mixer_.padded_size(stream_); }

    const Mixer& mixer_;
    const Map& stream_;
    const Edges& edges_;
    size_t next_row_;
    uint8_t* ring_;
    std::vector<const uint8_t*> window_;
  };

 private:
  // A normalised row has as many zero tokens at each end as the kernel reaches.
  size_t padded_size(const Map& stream) const { return size_t(stream.width + 2 * reach_) * token_bytes(); }
  size_t token_bytes() const { return 4 * gain_.size(); }
  void normalise_row(const Map& stream, size_t row, uint8_t* padded) const;

  const Kernels* kernels_;
  std::vector<float> gain_, shift_;  // the norm's, in each channel's steps
  int reach_;                        // in tokens
  Taps taps_;
};

}  // namespace shuffleformer
