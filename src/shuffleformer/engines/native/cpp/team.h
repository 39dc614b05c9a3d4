// Sharing work among threads.
#pragma once

#include <cstddef>

namespace shuffleformer {

constexpr size_t divide_up(size_t count, size_t by) { return (count + by - 1) / by; }
constexpr int round_up(int count, int to) { return (count + to - 1) / to * to; }

// The calling thread and up to `size - 1` of the process's workers.
//
// Tasks are claimed, not dealt out, and the caller claims them too. So nobody waits for a worker that has no core,
// unless it lost the core in the middle of a task. While the workers serve one caller, others do their own tasks.
class Team {
 public:
  explicit Team(int size) : size_(size) {}
  int size() const { return size_; }

  // Of the threads of the process's OpenMP runtime, if it has one. PyTorch's spin for milliseconds after each of its
  // operations, so between those our own workers would find every core taken.
  static Team of_openmp(int size);

  // Calls task(0) to task(count - 1), and returns when all have. Rethrows the first exception.
  template <class Task>
  void share(size_t count, const Task& task) const {
    run(count, [](const void* erased, size_t index) { (*static_cast<const Task*>(erased))(index); }, &task);
  }

  using Call = void (*)(const void* task, size_t index);

 private:
  void run(size_t count, Call call, const void* task) const;
  int size_;
  void (*parallel_)(void (*work)(void*), void* data, unsigned threads, unsigned flags) = nullptr;
};

}  // namespace shuffleformer
