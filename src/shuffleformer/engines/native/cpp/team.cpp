#include "team.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>

#ifndef _WIN32
#include <dlfcn.h>
#include <pthread.h>
#endif

namespace shuffleformer {
namespace {

// Long enough to bridge the gap between two layers, so that a network's run needs one wake-up and not a hundred.
constexpr std::chrono::microseconds kSpin{300};

// Waits for a condition on atomics: briefly by yielding, which gives a contended core away, and then asleep.
class Signal {
 public:
  template <class Condition>
  void wait(Condition ready) {
    auto deadline = std::chrono::steady_clock::now() + kSpin;
    while (!ready()) {
      if (std::chrono::steady_clock::now() > deadline) return sleep(ready);
      std::this_thread::yield();
    }
  }

  void notify() {
    if (sleepers_ == 0) return;
    {
      std::lock_guard<std::mutex> until_they_sleep(mutex_);
    }
    woken_.notify_all();
  }

 private:
  template <class Condition>
  void sleep(Condition ready) {
    std::unique_lock<std::mutex> lock(mutex_);
    sleepers_++;
    woken_.wait(lock, ready);
    sleepers_--;
  }

  std::mutex mutex_;
  std::condition_variable woken_;
  std::atomic<int> sleepers_{0};
};

// The unclaimed tasks and who may claim them, in one word, so that a late worker cannot mix up two jobs.
struct alignas(8) Offer {
  uint16_t front, back;
  uint32_t workers;
  bool open_to(int worker) const { return front < back && worker < int(workers); }
};

constexpr size_t kMostClaims = UINT16_MAX;
constexpr int kCaller = -1;

class Pool {
 public:
  // False, with nothing done, if the workers are serving another caller.
  bool try_run(int workers, size_t count, Team::Call call, const void* task) {
    std::unique_lock<std::mutex> turn(turn_, std::try_to_lock);
    if (!turn) return false;
    hire(workers);
    call_ = call, task_ = task, count_ = count, error_ = nullptr, failed_ = false;
    per_claim_ = divide_up(count, kMostClaims);
    unfinished_ = divide_up(count, per_claim_);
    offer_ = Offer{0, uint16_t(unfinished_), uint32_t(workers)};
    offered_.notify();
    work(kCaller);
    finished_.wait([&] { return unfinished_ == 0; });
    if (error_) std::rethrow_exception(error_);
    return true;
  }

 private:
  void hire(int workers) {
    try {
      for (; hired_ < workers; hired_++) std::thread(&Pool::serve, this, hired_).detach();
    } catch (const std::system_error&) {
      // At the system's limit on threads, those that exist claim all the tasks.
    }
  }

  void serve(int worker) {
    for (;;) {
      offered_.wait([&] { return offer_.load().open_to(worker); });
      work(worker);
    }
  }

  // The caller claims from the front and workers from the back, so that tokens tend to stay in one core's cache.
  void work(int worker) {
    for (Offer offer = offer_; offer.open_to(worker); offer = offer_) {
      Offer rest = offer;
      size_t claim = worker == kCaller ? rest.front++ : --rest.back;
      if (!offer_.compare_exchange_weak(offer, rest)) continue;
      try {
        for (size_t i = claim * per_claim_; i < std::min((claim + 1) * per_claim_, count_); i++) call_(task_, i);
      } catch (...) {
        if (!failed_.exchange(true)) error_ = std::current_exception();
      }
      if (--unfinished_ == 0) finished_.notify();
    }
  }

  std::mutex turn_;
  int hired_ = 0;
  Team::Call call_ = nullptr;
  const void* task_ = nullptr;
  size_t count_ = 0, per_claim_ = 1;
  std::exception_ptr error_;
  std::atomic<bool> failed_{false};
  std::atomic<Offer> offer_{Offer{}};
  std::atomic<size_t> unfinished_{0};
  Signal offered_, finished_;
};

// Tasks for threads that are not the pool's.
struct Job {
  size_t count;
  Team::Call call;
  const void* task;
  std::atomic<size_t> claimed{0};
  std::atomic<bool> failed{false};
  std::exception_ptr error{};

  void work() {
    try {
      for (size_t index = claimed++; index < count; index = claimed++) call(task, index);
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
  }
};

// Never destroyed: its threads may outlive main. A forked child has none of them, and may find a lock held, so it
// starts a pool of its own.
Pool* pool = [] {
#ifndef _WIN32
  pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
#endif
  return new Pool;
}();

}  // namespace

Team Team::of_openmp(int size) {
  Team team(size);
#ifndef _WIN32
  // GCC's entry point, which LLVM's and Intel's runtimes have too.
  team.parallel_ = reinterpret_cast<decltype(parallel_)>(dlsym(RTLD_DEFAULT, "GOMP_parallel"));
#endif
  return team;
}

void Team::run(size_t count, Call call, const void* task) const {
  if (size_ > 1 && count > 1 && parallel_) {
    Job job{count, call, task};
    parallel_([](void* erased) { static_cast<Job*>(erased)->work(); }, &job, size_, 0);
    if (job.error) std::rethrow_exception(job.error);
    return;
  }
  if (size_ > 1 && count > 1 && pool->try_run(size_ - 1, count, call, task)) return;
  for (size_t index = 0; index < count; index++) call(task, index);
}

}  // namespace shuffleformer
