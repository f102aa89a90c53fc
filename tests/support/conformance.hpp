// The suites that every way of posting must pass. A test program instantiates them for the places
// that it has, and defines `open_gpu`.
#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <ostream>
#include <string>

#include "support/gpu.hpp"
#include "support/scenarios.hpp"

namespace wv {

inline void PrintTo(Status status, std::ostream* out) { *out << to_string(status); }

namespace test {

/// Null, after skipping or failing the running test, if it cannot have one.
std::unique_ptr<Gpu> open_gpu();

/// For the helpers that return what went wrong, or nothing.
inline testing::AssertionResult no(const std::string& trouble) {
  return trouble.empty() ? testing::AssertionSuccess()
                         : testing::AssertionFailure() << "\n"
                                                       << trouble;
}

class GpuTest : public testing::Test {
 protected:
  void SetUp() override { gpu_ = open_gpu(); }
  Gpu& gpu() { return *gpu_; }

  /// Runs `every_operation` on both sides and compares their memory.
  testing::AssertionResult exchange(Pair& pair, const Shape& shape, const Sweep& sweep);

 private:
  std::unique_ptr<Gpu> gpu_;
};

/// Who posts, and on what memory.
struct Place {
  const char* name = "";
  Shape shape;
  MemoryKind memory = MemoryKind::gpu;
  bool local = false;  ///< On the local path, in place of roce.
};

inline void PrintTo(const Place& place, std::ostream* out) { *out << place.name; }

class PlaceTest : public GpuTest, public testing::WithParamInterface<Place> {
 protected:
  static const Shape& shape() { return GetParam().shape; }
  static bool in_kernel() { return shape().poster != Poster::cpu; }

  /// A kernel cannot wait on ordinary host memory, so its signals are then pinned.
  static Layout layout() {
    const MemoryKind memory = GetParam().memory;
    const bool pins = in_kernel() && memory == MemoryKind::host;
    Layout layout{.memory = memory, .signal_memory = pins ? MemoryKind::pinned : memory};
    if (GetParam().local) layout.settings.path = Path::local;
    return layout;
  }

  testing::AssertionResult runs(std::vector<Script> scripts) {
    return no(run(gpu(), shape(), std::move(scripts)));
  }
};

/// Operations that succeed.
class Transfers : public PlaceTest {};
/// Operations and waits that end in a status.
class Statuses : public PlaceTest {};
/// What needs the poster to read and write the memory itself.
class Visibility : public PlaceTest {};
/// What only `DeviceQueue` has.
class Batches : public PlaceTest {};
/// Operations in stream order.
class Streams : public PlaceTest {};
inline constexpr Place kStreamOnGpu{"gpu_memory", kBlock};
inline constexpr Place kStreamOnHost{"host_memory", kBlock, MemoryKind::host};

/// Counters and deferred work, in the places of `Streams`.
class Triggers : public PlaceTest {};
/// Barriers and all-reduces among that many ranks.
class Reductions : public GpuTest, public testing::WithParamInterface<int> {};

/// `count` posters write, signal and add through one queue, and each takes effect exactly once.
testing::AssertionResult crowd_shares_queue(Gpu& gpu, const Shape& shape, Layout layout,
                                            std::size_t count);

}  // namespace test
}  // namespace wv
