// What storage needs of a GPU beyond `gpu::Platform`. CUDA provides it, and so do tests.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "gpu/platform.hpp"
#include "storage/cufile.hpp"
#include "storage/stream_call.hpp"

namespace wv::storage {

/// One thread's copies between pinned and GPU memory, which run in order. False is a CUDA error.
class Copier {
 public:
  virtual ~Copier() = default;
  virtual bool to_gpu(std::byte* to, const std::byte* from, std::size_t size) = 0;
  virtual bool from_gpu(std::byte* to, const std::byte* from, std::size_t size) = 0;
  /// There are two marks. `wait` returns when the copies before that `mark` have finished.
  virtual bool mark(unsigned which) = 0;
  virtual bool wait(unsigned which) = 0;
};

class GpuDriver {
 public:
  virtual ~GpuDriver() = default;
  virtual std::unique_ptr<Copier> make_copier() = 0;
  /// Calls `body` with the GPU's context current.
  virtual void enter(const std::function<void()>& body) = 0;
  /// It never waits for the GPU, and may be captured. Throws `Error`.
  virtual void launch(const StreamCall& call, CudaStream stream) = 0;
};

/// Throws an `Error` that says why it cannot.
std::unique_ptr<GpuDriver> open_cuda_driver(int ordinal);

struct Machine {
  std::shared_ptr<gpu::Platform> platform = gpu::cuda_platform();
  std::function<std::unique_ptr<GpuDriver>(int ordinal)> open_driver = open_cuda_driver;
  std::string cufile_library = kCufileLibrary;
};

}  // namespace wv::storage
