#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <string>

/// NCCL between the two ranks, loaded at run time. Both ranks make and destroy it together.
class Nccl {
 public:
  explicit Nccl(int rank);
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;
  ~Nccl();

  /// Empty if both ranks have it. Only then may the other calls be made.
  const std::string& why_absent() const { return why_absent_; }
  std::string version() const;

  void send(const void* from, std::size_t bytes, cudaStream_t stream) const;
  void receive(void* to, std::size_t bytes, cudaStream_t stream) const;
  /// A send and a receive in one group.
  void exchange(void* to, const void* from, std::size_t bytes, cudaStream_t stream) const;
  /// An all-reduce that adds unsigned 32-bit words.
  void sum(void* to, const void* from, std::size_t bytes, cudaStream_t stream) const;

 private:
  struct Library;
  int peer_;
  std::unique_ptr<Library> library_;
  std::string why_absent_;
};
