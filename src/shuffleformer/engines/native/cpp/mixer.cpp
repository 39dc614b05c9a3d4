#include "mixer.h"

#include <cmath>
#include <cstring>

namespace shuffleformer {
namespace {

// One output's kernel as words, row by row, then its footer. `steps` are those of the four channels in its cell.
std::vector<uint8_t> pack_taps(const float* weights, int size, const float* steps, float peak, float scale,
                               float bias) {
  const int first = size / 2 % 2, row_length = size + 1;
  std::vector<float> taps(size * row_length);
  float sum = 0, largest = 0;
  for (int i = 0; i < size * size; i++) {
    const int row = i / size, column = i % size + first;
    const float tap = taps[row * row_length + column] = weights[i] * steps[(row + first) % 2 * 2 + column % 2];
    sum += std::abs(tap), largest = std::max(largest, std::abs(tap));
  }
  // No sum overflows, even if every input is at its peak and every tap is rounded up.
  const float step = std::max(sum / (2147e6f / peak - float(size * size) / 2), largest / 32767);
  std::vector<uint8_t> bytes(2 * taps.size() + 12);
  for (size_t i = 0; i < taps.size(); i++) {
    const int16_t whole = std::isnormal(step) ? int16_t(std::lrint(taps[i] / step)) : 0;
    std::memcpy(&bytes[2 * i], &whole, sizeof whole);
  }
  const float footer[] = {step * scale, bias * scale};
  std::memcpy(&bytes[2 * taps.size()], footer, sizeof footer);
  return bytes;
}

}  // namespace

// No normalised value is beyond the root of the width, so each channel has one step for all tokens. A larger kernel
// has more taps to round, and leaves them more of the 32 bits.
Mixer::Mixer(const Lowering& lowering, const std::string& block, int width, int size, const std::vector<float>& scale)
    : kernels_(&lowering.kernels),
      gain_(lowering.copy(block + ".norm1.weight", width)),
      shift_(lowering.copy(block + ".norm1.bias", width)),
      reach_((size / 2 + 1) / 2) {
  const float peak = 32767 * std::min(5 / float(size), 1.f);
  std::vector<float> steps(width);
  for (int i = 0; i < width; i++) {
    steps[i] = (std::abs(gain_[i]) * std::sqrt(float(width)) + std::abs(shift_[i])) / peak + 1e-30f;
    gain_[i] /= steps[i], shift_[i] /= steps[i];
  }
  const size_t taps = size_t(size) * size, words = size_t(size) * (size + 1) / 2 + 3;
  Tensor weight = lowering.fetch(block + ".mixer.weight", width * taps),
         bias = lowering.fetch(block + ".mixer.bias", width);
  uint8_t* bytes = lowering.arena.take(width * words * 4);
  for (int channel = 0; channel < width; channel++) {
    const std::vector<uint8_t> packed = pack_taps(weight.get() + channel * taps, size, &steps[channel / 4 * 4], peak,
                                                  scale[channel], bias.get()[channel]);
    uint8_t* first = bytes + (channel / kAlign * words * kAlign + channel % kAlign) * 4;
    for (size_t word = 0; word < words; word++) std::memcpy(first + word * kAlign * 4, &packed[word * 4], 4);
  }
  taps_ = {bytes, size};
}

void Mixer::normalise_row(const Map& stream, size_t row, uint8_t* padded) const {
  const size_t border = reach_ * token_bytes();
  std::fill_n(padded, border, 0);
  kernels_->normalise_to_cells(stream.row(row), stream.width, stream.channels, gain_.data(), shift_.data(),
                               padded + border);
  std::fill_n(padded + padded_size(stream) - border, border, 0);
}

Mixer::Edges::Edges(const Mixer& mixer, const Map& stream, const std::vector<size_t>& starts, Team team)
    : row_size_(mixer.padded_size(stream)) {
  const size_t reach = mixer.reach_;
  for (size_t start : starts) {
    size_t row = std::max(std::max(start / stream.width, reach) - reach, rows_.empty() ? 0 : rows_.back() + 1);
    for (; row <= (start - 1) / stream.width + reach && row < stream.rows(); row++) rows_.push_back(row);
  }
  static thread_local Buffer buffer;
  values_ = buffer.hold<uint8_t>((rows_.size() + 1) * row_size_);
  std::fill_n(values_ + rows_.size() * row_size_, row_size_, 0);
  team.share(rows_.size(), [&](size_t i) { mixer.normalise_row(stream, rows_[i], values_ + i * row_size_); });
}

const uint8_t* Mixer::Edges::find(size_t row) const {
  auto found = std::lower_bound(rows_.begin(), rows_.end(), row);
  return found != rows_.end() && *found == row ? values_ + (found - rows_.begin()) * row_size_ : nullptr;
}

Mixer::Band::Band(const Mixer& mixer, const Map& stream, const Edges& edges, size_t start)
    : mixer_(mixer), stream_(stream), edges_(edges), next_row_(start / stream.width), window_(2 * mixer.reach_ + 1) {
  static thread_local Buffer buffer;
  ring_ = buffer.hold<uint8_t>(window_.size() * mixer.padded_size(stream));
}

void Mixer::Band::mix(size_t first, int count) {
  const int reach = mixer_.reach_;
  for (size_t token = first, end = first + count; token < end;) {
    const size_t row = token / stream_.width;
    const int column = int(token % stream_.width), run = std::min(stream_.width - column, int(end - token));
    for (; next_row_ <= row + reach && next_row_ < stream_.rows(); next_row_++) {
      if (!edges_.find(next_row_)) mixer_.normalise_row(stream_, next_row_, slot(next_row_));
    }
    for (int offset = -reach; offset <= reach; offset++) {
      int y = int(row % stream_.height) + offset;
      const uint8_t* padded = y < 0 || y >= stream_.height ? edges_.zeros() : edges_.find(row + offset);
      window_[offset + reach] = (padded ? padded : slot(row + offset)) + column * mixer_.token_bytes();
    }
    mixer_.kernels_->mix(mixer_.taps_, window_.data(), stream_.channels, run, stream_.token(token));
    token += run;
  }
}

}  // namespace shuffleformer
