// NVIDIA's GPUDirect Storage library. It is loaded at run time, and building needs no part of it.
#pragma once

#include <sys/types.h>

#include <string>

#include "storage/piece.hpp"

namespace wv::storage {

inline constexpr const char* kCufileLibrary = "libcufile.so.0";

/// A file that cuFile has accepted. Its calls need the GPU's context.
class CufileHandle {
 public:
  /// Throws an `Error` that says why cuFile is missing, or with which code it refused.
  CufileHandle(const std::string& library, int descriptor);
  CufileHandle(const CufileHandle&) = delete;
  CufileHandle& operator=(const CufileHandle&) = delete;
  ~CufileHandle();

  /// What is left of the piece after `done` bytes. Returns a count, a negative `errno`, or the
  /// negative of one of cuFile's own codes, which are above `kOwnCodes`.
  ssize_t transfer(const Piece& piece, std::uint64_t done) const;
  static constexpr int kOwnCodes = 5000;

 private:
  struct Api;
  static const Api& load(const std::string& library);

  const Api& api_;
  void* handle_ = nullptr;
};

}  // namespace wv::storage
