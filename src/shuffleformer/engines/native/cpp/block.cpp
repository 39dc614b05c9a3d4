#include "block.h"

namespace shuffleformer {
namespace {

constexpr int kHiddenSlice = 384;

// Threads that finish early take over bands from the others. More bands would mean more edges.
constexpr int kBandsPerThread = 4;

std::vector<float> fetch_scale(const Lowering& lowering, const std::string& name, int width, bool present) {
  return present ? lowering.copy(name + ".gamma", width) : std::vector<float>(width, 1);
}

}  // namespace

// The second norm's affine part and both layer scales go into the weights.
Block::Block(const Lowering& lowering, const Arithmetic& arithmetic, const std::string& name, int width, int mixer_size,
             bool layer_scale)
    : kernels_(&lowering.kernels),
      mixer_(lowering, name, width, mixer_size, fetch_scale(lowering, name + ".ls1", width, layer_scale)) {
  const std::vector<float> mlp_scale = fetch_scale(lowering, name + ".ls2", width, layer_scale);
  const int hidden = 4 * width, step = slice_depth(hidden, kHiddenSlice);
  const size_t count = size_t(hidden) * width;
  Tensor gain = lowering.fetch(name + ".norm2.weight", width), shift = lowering.fetch(name + ".norm2.bias", width);
  Tensor up = lowering.fetch(name + ".mlp.fc1.weight", count), up_bias = lowering.fetch(name + ".mlp.fc1.bias", hidden);
  Tensor down = lowering.fetch(name + ".mlp.fc2.weight", count);
  std::vector<float> down_bias = lowering.copy(name + ".mlp.fc2.bias", width);
  for (int channel = 0; channel < width; channel++) down_bias[channel] *= mlp_scale[channel];
  // Every slice reads the same quantised tokens.
  const FloatMatrix whole{up.get(), size_t(width), hidden, width, nullptr, nullptr, gain.get()};
  const std::vector<float> balance = balance_of(whole, arithmetic);
  for (int first = 0; first < hidden; first += step) {
    int size = std::min(step, hidden - first);
    FloatMatrix rows{up.get() + size_t(first) * width, size_t(width), size, width, up_bias.get() + first};
    rows.input_gain = gain.get(), rows.input_shift = shift.get();
    rows.balance = &balance;
    FloatMatrix columns{down.get() + first, size_t(hidden), width, size, first == 0 ? down_bias.data() : nullptr};
    columns.output_gain = mlp_scale.data();
    slices_.push_back({Matrix(rows, arithmetic, lowering), Matrix(columns, arithmetic, lowering)});
  }
}

void Block::quantise(const Map& stream, size_t first, int count, Rows rows) const {
  alignas(64) float normed[kTogether * kMaxDepth];
  for (int row = 0; row < count; row += kTogether) {
    int some = std::min(kTogether, count - row);
    kernels_->normalise(stream.token(first + row), some, stream.channels, nullptr, nullptr, normed);
    slices_[0].up.quantise(normed, stream.channels, some, rows_from(rows, row));
  }
}

void Block::expand(const Slice& slice, Rows rows, int count, Rows hidden_rows, const Matrix& next) const {
  static thread_local Buffer buffer;
  const int size = slice.up.outputs(), stride = size + kAlign;
  float* hidden = buffer.hold<float>(size_t(count) * stride);
  slice.up.multiply(rows, count, hidden, stride, Ending::kGelu, {}, &next);
  for (int row = 0; row < count; row += kTogether) {
    slice.down.quantise(hidden + row * stride, stride, std::min(kTogether, count - row), rows_from(hidden_rows, row));
  }
}

void Block::share_tokens(const Map& stream, Team team) const {
  const Chunks chunks(stream.tokens(), slices_[0].up.tile_rows(), kChunk, team.size());
  const size_t bands = team.size() == 1 ? 1 : std::min(chunks.count(), size_t(kBandsPerThread) * team.size());
  auto first_chunk = [&](size_t band) { return chunks.count() * band / bands; };
  std::vector<size_t> starts;
  for (size_t band = 1; band < bands; band++) starts.push_back(chunks.first(first_chunk(band)));
  const Mixer::Edges edges(mixer_, stream, starts, team);

  team.share(bands, [&](size_t index) {
    static thread_local RowBuffer buffer, hidden_buffer;
    Mixer::Band band(mixer_, stream, edges, chunks.first(first_chunk(index)));
    for (size_t chunk = first_chunk(index); chunk < first_chunk(index + 1); chunk++) {
      const size_t first = chunks.first(chunk);
      const int count = chunks.size(chunk);
      Rows rows = buffer.hold(count), hidden_rows = hidden_buffer.hold(count);
      band.mix(first, count);
      quantise(stream, first, count, rows);
      for (const Slice& slice : slices_) {
        expand(slice, rows, count, hidden_rows, slice.down);
        slice.down.multiply(hidden_rows, count, stream.token(first), stream.channels, Ending::kAdd);
      }
    }
  });
}

// Every sum is taken in the same order as in share_tokens, so results do not depend on the number of threads.
void Block::share_weights(const Map& stream, Team team) const {
  static thread_local RowBuffer buffer;
  const size_t tokens = stream.tokens(), slices = slices_.size();
  const Rows rows = buffer.hold(tokens * (slices + 1));
  auto hidden_rows = [&](size_t slice, size_t first) { return rows_from(rows, (slice + 1) * tokens + first); };
  auto after = [&](size_t slice) -> const Slice& { return slices_[(slice + 1) % slices]; };

  const Chunks bands(tokens, stream.width, kChunk, team.size());
  std::vector<size_t> starts;
  for (size_t band = 1; band < bands.count(); band++) starts.push_back(bands.first(band));
  const Mixer::Edges edges(mixer_, stream, starts, team);
  team.share(bands.count(), [&](size_t band) {
    Mixer::Band(mixer_, stream, edges, bands.first(band)).mix(bands.first(band), bands.size(band));
    quantise(stream, bands.first(band), bands.size(band), rows_from(rows, bands.first(band)));
  });

  const Chunks chunks(tokens, slices_[0].up.tile_rows(), kChunk, int(divide_up(team.size(), slices)));
  const size_t runs = std::min(slices, size_t(team.size()));
  team.share(chunks.count() * runs, [&](size_t task) {
    const size_t run = task / chunks.count(), chunk = task % chunks.count(), first = chunks.first(chunk);
    for (size_t slice = slices * run / runs; slice < slices * (run + 1) / runs; slice++) {
      expand(slices_[slice], rows_from(rows, first), chunks.size(chunk), hidden_rows(slice, first), after(slice).up);
    }
  });
  const int parts = int(divide_up(team.size(), chunks.count()));
  team.share(chunks.count() * parts, [&](size_t task) {
    size_t chunk = task / parts, first = chunks.first(chunk);
    for (size_t slice = 0; slice < slices; slice++) {
      slices_[slice].down.multiply(hidden_rows(slice, first), chunks.size(chunk), stream.token(first), stream.channels,
                                   Ending::kAdd, {int(task % parts), parts}, &after(slice).down);
    }
  });
}

void Block::run(const Map& stream, Team team) const {
  if (too_few_to_share(stream.tokens(), team)) {
    share_weights(stream, team);
  } else {
    share_tokens(stream, team);
  }
}

}  // namespace shuffleformer
