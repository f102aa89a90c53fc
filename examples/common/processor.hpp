// Where an example computes: on a GPU and one of its streams, or on the CPU if there is no GPU.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "warpverbs/world.hpp"

/// Memory comes zeroed and lasts as long as this object, since freeing it waits for kernels.
class Processor {
 public:
  /// Collective. The ranks use GPUs only if all of them can; otherwise one says why not.
  explicit Processor(wv::World& world);

  bool on_gpu() const { return stream_ != nullptr; }
  wv::CudaStream stream() const { return stream_.get(); }
  /// This rank's share of its GPU's multiprocessors.
  int multiprocessors() const { return multiprocessors_; }

  template <class T>
  T* allocate(std::size_t count) {
    return static_cast<T*>(allocate_bytes(count * sizeof(T), false));
  }
  template <class T>
  T* allocate_pinned(std::size_t count) {
    return static_cast<T*>(allocate_bytes(count * sizeof(T), true));
  }

  // In stream order.
  void copy(void* to, const void* from, std::size_t bytes) const;
  void clear(void* to, std::size_t bytes) const;

  // Both wait for the stream. The first is quicker, and the second leaves the core to others.
  void synchronise() const;
  void sleep_until_done() const;

  // These have finished when they return.
  template <class T>
  T* upload(const std::vector<T>& values) {
    T* to = allocate<T>(values.size());
    copy(to, values.data(), values.size() * sizeof(T));
    synchronise();
    return to;
  }
  template <class T>
  std::vector<T> download(const T* from, std::size_t count = 1) const {
    std::vector<T> values(count);
    copy(values.data(), from, count * sizeof(T));
    synchronise();
    return values;
  }

 private:
  void* allocate_bytes(std::size_t bytes, bool pinned);

  std::vector<std::shared_ptr<void>> memory_;
  std::shared_ptr<CUstream_st> stream_;
  int multiprocessors_ = 0;
};
