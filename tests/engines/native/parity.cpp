// Holds every instruction set to the portable one on random networks, without Python, so that sanitizers and an
// emulator can run it. The Python tests hold the portable one to PyTorch.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <thread>
#include <utility>

#include "cpp/network.h"
#include "cpp/processor.h"
#include "cpp/training/layers.h"

using namespace shuffleformer;

namespace {

using Floats = std::vector<float>;

Floats noise(size_t count, size_t seed, float centre, float spread) {
  std::minstd_rand random(unsigned(seed % 1000003 + 1));
  Floats values(count);
  for (float& value : values) value = centre + spread * (float(random() % 2001) / 1000 - 1);
  return values;
}

Tensor random_tensor(const std::string& name, size_t count) {
  auto has = [&](const char* part) { return name.find(part) != name.npos; };
  bool near_one = has("running_var") || has("gamma") || (has("norm") && has("weight"));
  float spread = count <= 256 ? 0.3f : 1.5f / std::sqrt(std::sqrt(float(count)));
  auto values = std::make_shared<Floats>(noise(count, std::hash<std::string>()(name), near_one, spread));
  return {values, values->data()};
}

Floats logits_of(const Network& network, const Map& images, int threads) {
  Outputs outputs = network.output_shapes(images);
  if (network.layout().segments()) outputs.logits.height = images.height, outputs.logits.width = images.width;
  Floats logits(outputs.logits.size());
  outputs.logits.values = logits.data();
  network.run(images, outputs, threads);
  return logits;
}

double relative_error(const Floats& found, const Floats& exact) {
  double wrong = 0, whole = 0;
  for (size_t i = 0; i < exact.size(); i++) wrong += std::pow(found[i] - exact[i], 2), whole += std::pow(exact[i], 2);
  return std::sqrt(wrong / whole);
}

// The number of failures.
int check_case(unsigned seed) {
  std::minstd_rand random(seed * 7919 + 1);
  auto between = [&](int least, int most) { return least + int(random() % unsigned(most - least + 1)); };
  const Head head = seed % 6 < 3 ? Head::kPooled : Head(seed % 6 - 2);
  const bool dense = head != Head::kPooled;
  Layout layout{between(1, 5),
                {},
                seed % 2 ? 5 : 2 * between(0, 4) + 1,
                seed % 3 == 0,
                "norm",
                between(9, 40),
                head,
                kAlign * between(1, 3),
                between(0, 2)};
  for (int i = 0, stages = dense ? 3 : between(2, 4); i < stages; i++) {
    layout.stages.push_back({"stages." + std::to_string(i), kAlign * between(1, 2 + 3 * i), between(1, 2)});
  }
  const int side = head == Head::kSemanticFpn ? 22 : 90, threads = between(2, 4);
  Map images{between(1, 3), between(1, side), between(1, side), layout.channels};
  Floats pixels = noise(images.size(), seed, 0, 2);
  images.values = pixels.data();
  const Floats exact = logits_of(Network(layout, kernels_named("portable"), 16, random_tensor), images, 1);

  int failures = 0;
  for (const Kernels* kernels : usable_kernels()) {
    for (int bits : {16, 8}) {
      if (arithmetic_of(*kernels, bits).bytes * 8 != bits) continue;
      const Network network(layout, *kernels, bits, random_tensor);
      Floats beside, alone = logits_of(network, images, 1);
      std::thread other([&] { beside = logits_of(network, images, threads); });
      Floats shared = logits_of(network, images, threads);
      other.join();
      float first = std::exchange(pixels[0], NAN);
      bool spoilt = std::isnan(logits_of(network, images.part(0, 1), threads)[0]);
      pixels[0] = first;

      double error = relative_error(alone, exact);
      bool passed = error < (bits == 16 ? 2e-3 : 1e-1) && shared == alone && beside == alone && spoilt;
      std::printf("%s case %u, %s int%d: error %.1e\n", passed ? "ok    " : "FAILED", seed, kernels->name, bits, error);
      std::fflush(stdout);
      failures += !passed;
    }
  }
  return failures;
}

// A matrix of zeros hands GELU its biases, exactly.
int check_gelu(const Kernels& kernels) {
  Floats inputs(4096);
  for (size_t i = 0; i < inputs.size(); i++) inputs[i] = (float(i) - 2048) / 256;
  inputs.front() = -1e30f, inputs.back() = 1e30f;
  Floats zeros(inputs.size() * kAlign), outputs(inputs.size());
  Arena arena;
  RowBuffer buffer;
  const Matrix matrix({zeros.data(), kAlign, int(inputs.size()), kAlign, inputs.data()}, kernels.int16,
                      {kernels, arena, {}});
  const Rows rows = buffer.hold(1);
  matrix.quantise(zeros.data(), kAlign, 1, rows);
  matrix.multiply(rows, 1, outputs.data(), 0, Ending::kGelu);
  double error = 0;
  for (size_t i = 0; i < inputs.size(); i++) {
    double exact = inputs[i] * std::erfc(-inputs[i] / std::sqrt(2.0)) / 2;
    double wrong = std::abs(outputs[i] - exact) / std::max(exact / 100, 1.0);
    error = std::max(error, std::isnan(wrong) ? INFINITY : wrong);
  }
  std::printf("%s GELU, %s: error %.1e\n", error < 2e-4 ? "ok    " : "FAILED", kernels.name, error);
  return !(error < 2e-4);
}

int check_slope(const Kernels& kernels) {
  Floats inputs(4096), outputs(inputs.size()), slopes(inputs.size(), 1);
  for (size_t i = 0; i < inputs.size(); i++) inputs[i] = (float(i) - 2048) / 256;
  kernels.activate(inputs.data(), int(inputs.size()), outputs.data(), slopes.data());
  bool passes = true;
  for (size_t i = 0; i < inputs.size(); i++) {
    const double x = inputs[i], below = std::erfc(-x / std::sqrt(2.0)) / 2,
                 density = 0.3989422804 * std::exp(-x * x / 2);
    passes &= std::abs(outputs[i] - x * below) < 3e-6 && std::abs(slopes[i] - below - x * density) < 3e-5;
  }
  std::printf("%s training's GELU, %s\n", passes ? "ok    " : "FAILED", kernels.name);
  return !passes;
}

// The output and every gradient of one FFN.
std::vector<Floats> train_ffn(const Kernels& kernels, int seed, Team team) {
  const int tokens = 1 + seed * 97 % 700, width = kAlign * (1 + seed % 4), hidden = kAlign * (1 + seed * 13 % 40);
  const size_t stream = size_t(tokens) * width, weights = size_t(width) * hidden;
  const Floats x = noise(stream, seed, 0, 2), y_gradient = noise(stream, seed + 1, 0, 1),
               bias = noise(hidden + width, seed + 2, 0, 1);
  const Floats up = noise(weights, seed + 3, 0, 0.3f), down = noise(weights, seed + 4, 0, 0.3f);
  Floats before(size_t(tokens) * hidden), y(stream), dx(stream), dup(weights), dup_bias(hidden), ddown(weights),
      ddown_bias(width);
  const training::Ffn ffn{kernels, tokens, width, hidden, x.data(), up.data(), down.data()};
  ffn.forward(bias.data(), bias.data() + hidden, before.data(), y.data(), team);
  ffn.backward(before.data(), y_gradient.data(),
               {dx.data(), dup.data(), dup_bias.data(), ddown.data(), ddown_bias.data()}, team);
  return {y, dx, dup, dup_bias, ddown, ddown_bias};
}

// The same of an FFN, a convolution, a mixer and a norm.
std::vector<Floats> train_layers(const Kernels& kernels, int seed, Team team) {
  std::vector<Floats> results = train_ffn(kernels, seed, team);
  auto train = [&](auto layer, size_t weights, const Map& shape) {
    Floats x = noise(layer.x.size(), seed, 1, 2), y(shape.size()), dx(x.size()), dweight(weights),
           dbias(shape.channels);
    const Floats weight = noise(weights, seed + 1, 0, 1), bias = noise(shape.channels, seed + 2, 0, 1);
    layer.x.values = x.data(), layer.weight = weight.data();
    layer.forward(bias.data(), y.data(), team);
    layer.backward(noise(y.size(), seed + 3, 0, 1).data(), {dx.data(), dweight.data(), dbias.data()}, team);
    results.insert(results.end(), {y, dx, dweight, dbias});
  };
  const Map map{1 + seed % 3, 1 + seed * 5 % 19, 1 + seed * 7 % 23, kAlign * (1 + seed % 5)};
  const training::Convolution convolution{kernels,          map,         nullptr, kAlign * (1 + seed % 4),
                                          1 + seed % 3 * 2, 1 + seed / 5};
  train(convolution, size_t(convolution.outputs) * convolution.depth(), convolution.output_shape());
  train(training::Mixer{kernels, map, nullptr}, 36 * map.channels, map);
  train(training::Norm{kernels, map, nullptr}, map.channels, map);
  return results;
}

int check_training(int seed) {
  const std::vector<Floats> wanted = train_layers(*usable_kernels().back(), seed, Team(1));
  int failures = 0;
  for (const Kernels* kernels : usable_kernels()) {
    if (!kernels->quantise_columns) continue;
    const std::vector<Floats> found = train_layers(*kernels, seed, Team(3));
    double error = 0;
    for (size_t i = 0; i < found.size(); i++) error = std::max(error, relative_error(found[i], wanted[i]));
    const bool passes =
        error < 2e-3 && found == (kernels == usable_kernels().back() ? wanted : train_layers(*kernels, seed, Team(1)));
    std::printf("%s training %d, %s: error %.1e\n", passes ? "ok    " : "FAILED", seed, kernels->name, error);
    failures += !passes;
  }
  return failures;
}

}  // namespace

int main(int count, char** arguments) {
  int failures = 0, cases = count > 1 ? std::atoi(arguments[1]) : 12;
  for (const Kernels* kernels : usable_kernels()) failures += check_gelu(*kernels) + check_slope(*kernels);
  for (int seed = 0; seed < cases; seed++) failures += check_case(seed) + check_training(seed);
  std::printf("%d failures\n", failures);
  return failures != 0;
}
