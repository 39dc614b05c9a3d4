// The extension module. network.py and training.py are its only users, and word the errors that users can cause.
#include "binding.h"

#include "network.h"
#include "processor.h"

namespace shuffleformer {
namespace {

using Output = std::optional<nb::ndarray<float, nb::ndim<4>, nb::c_contig, nb::device::cpu>>;

void attach(Map& expected, const Output& array, bool any_size = false) {
  if (!array) return;
  Map given = map_of(*array);
  bool sized = any_size || (given.height == expected.height && given.width == expected.width);
  require(sized && given.images == expected.images && given.channels == expected.channels, "an output is misshapen");
  expected = given;
}

void lower(Network* self, int channels, const std::vector<std::tuple<std::string, int, int>>& stages, int mixer_size,
           bool layer_scale, const std::string& last_norm, int classes, int head, int pyramid_width, int head_units,
           const std::string& instruction_set, int bits, const nb::callable& fetch) {
  require(head >= 0 && head <= int(Head::kPyramidDetector), "the head is unknown");
  Layout layout{channels, {}, mixer_size, layer_scale, last_norm, classes, Head(head), pyramid_width, head_units};
  for (const auto& [name, width, depth] : stages) layout.stages.push_back({name, width, depth});
  new (self) Network(layout, kernels_named(instruction_set), bits, [&](const std::string& name, size_t count) {
    auto array = std::make_shared<Input>(nb::cast<Input>(fetch(name)));
    require(array->size() == count, name + " has the wrong size");
    return Tensor(array, array->data());
  });
}

void run(const Network& network, const Input& images, const std::vector<Output>& levels, const Output& last_map,
         const Output& pooled, const Output& logits, int threads) {
  const Map input = map_of(images);
  Outputs outputs = network.output_shapes(input);
  require(input.channels == network.layout().channels, "the images have the wrong number of channels");
  require(levels.size() == outputs.levels.size() && threads > 0, "the levels or threads are miscounted");
  for (size_t i = 0; i < levels.size(); i++) attach(outputs.levels[i], levels[i]);
  attach(outputs.last_map, last_map);
  attach(outputs.pooled, pooled);
  attach(outputs.logits, logits, network.layout().segments());
  nb::gil_scoped_release released;
  network.run(input, outputs, threads);
}

std::vector<std::tuple<std::string, bool>> instruction_sets() {
  std::vector<std::tuple<std::string, bool>> sets;
  for (const Kernels* kernels : usable_kernels()) sets.emplace_back(kernels->name, kernels->int8.multiply != nullptr);
  return sets;
}

double peak(const std::string& instruction_set, int bits, int threads, double seconds) {
  require(threads > 0, "there must be a thread");
  return multiply_peak(arithmetic_of(kernels_named(instruction_set), bits), threads, seconds);
}

}  // namespace
}  // namespace shuffleformer

NB_MODULE(_core, module) {
  using namespace nb::literals;
  using namespace shuffleformer;
  nb::set_leak_warnings(false);  // a daemon thread may hold a network at exit
  nb::class_<Network>(module, "Network")
      .def("__init__", lower, "channels"_a, "stages"_a, "mixer_size"_a, "layer_scale"_a, "last_norm"_a, "classes"_a,
           "head"_a, "pyramid_width"_a, "head_units"_a, "instruction_set"_a, "bits"_a, "fetch"_a)
      .def("run", run, "images"_a, "levels"_a.noconvert(), "last_map"_a.noconvert().none(),
           "pooled"_a.noconvert().none(), "logits"_a.noconvert().none(), "threads"_a);
  training::bind(module);
  module.def("instruction_sets", instruction_sets);
  module.def("multiply_peak", peak, nb::call_guard<nb::gil_scoped_release>());
}
