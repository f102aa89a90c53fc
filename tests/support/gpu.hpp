// What tests need of a GPU, real or emulated.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "warpverbs/nic.hpp"

namespace wv::test {

struct Program;
struct ReduceLoop;

/// Who runs a script: a CPU thread through `Queue`, or a scope of a kernel through `DeviceQueue`.
enum class Poster : std::uint8_t { cpu, thread, tile_of_8, warp, block };

struct Shape {
  Poster poster = Poster::cpu;
  unsigned width = 1;  ///< Of a block, which holds as many scopes as fit; at most 256 threads.
  unsigned height = 1;
};

inline constexpr Shape kCpu{Poster::cpu};
inline constexpr Shape kThread{Poster::thread, 32};
inline constexpr Shape kWarp{Poster::warp, 64};
inline constexpr Shape kBlock{Poster::block, 256};

/// Calls throw `std::runtime_error` when they fail. Only one thread makes them.
class Gpu {
 public:
  virtual ~Gpu() = default;

  virtual Nic make_nic(const Settings& settings) = 0;

  /// Zeroed, aligned to 16, and freed only with this object, since freeing waits for kernels.
  virtual std::byte* allocate(MemoryKind kind, std::size_t size) = 0;

  // Both have finished when they return.
  virtual void fill(MemoryKind kind, std::byte* to, std::size_t size, std::uint64_t seed) = 0;
  virtual void download(std::byte* to, const std::byte* from, std::size_t size) = 0;

  /// Starts one kernel in which each scope runs one program. Kernels of different streams may be
  /// made to take turns, so programs that wait for each other must be started together.
  virtual void start(const Shape& shape, std::span<Program> programs) = 0;
  virtual void finish() = 0;

  /// It lasts as long as this object.
  virtual CudaStream make_stream() = 0;
  virtual void finish(CudaStream stream) = 0;
  /// A kernel that sets each 64-bit word of `to` to that of `from` plus one.
  virtual void add_one(CudaStream stream, Span to, Span from) = 0;
  /// Captures what `enqueue` puts on the stream, and returns what launches that graph there.
  virtual std::function<void()> capture(CudaStream stream,
                                        const std::function<void()>& enqueue) = 0;
  /// A kernel in which one scope runs the loop.
  virtual void start(CudaStream stream, const Shape& shape, const ReduceLoop& loop) = 0;
};

/// `Gpu::fill` for memory that the CPU can write.
void fill_on_cpu(std::byte* to, std::size_t size, std::uint64_t seed);

}  // namespace wv::test
