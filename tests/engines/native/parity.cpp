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
  if (network.layout().segments) outputs.logits.height = images.height, outputs.logits.width = images.width;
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
  const bool segments = seed % 6 == 5;
  Layout layout{between(1, 5),  {},      seed % 2 ? 5 : 2 * between(0, 4) + 1, seed % 3 == 0, "norm",
                between(9, 40), segments};
  for (int i = 0, stages = segments ? 3 : between(2, 4); i < stages; i++) {
    layout.stages.push_back({"stages." + std::to_string(i), kAlign * between(1, 2 + 3 * i), between(1, 2)});
  }
  const int side = segments ? 22 : 90, threads = between(2, 4);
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

}  // namespace

int main(int count, char** arguments) {
  int failures = 0, cases = count > 1 ? std::atoi(arguments[1]) : 12;
  for (const Kernels* kernels : usable_kernels()) failures += check_gelu(*kernels);
  for (int seed = 0; seed < cases; seed++) failures += check_case(seed);
  std::printf("%d failures\n", failures);
  return failures != 0;
}
