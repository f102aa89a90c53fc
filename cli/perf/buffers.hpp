#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "perf/gpu.hpp"
#include "perf/job.hpp"
#include "warpverbs/world.hpp"

namespace wv::cli {

/// One end's registered memory for one case: where each queue's parts lie, what they hold before
/// a run, and what they must hold after it.
class Buffers {
 public:
  /// Collective.
  Buffers(World& world, const Case& spec, bool initiator);

  /// A job for each queue. `pass` is this case, perhaps with fewer iterations.
  std::vector<Job> jobs(const Case& pass) const;

  /// Random sources, signals at zero, and in each target the complement of what should arrive.
  void reset();

  /// Throws an `Error` that names the first wrong byte or signal. It also covers the sources, and
  /// the bytes behind each target that nothing may touch.
  void verify() const;

 private:
  enum class Area : std::uint8_t { source, target };
  enum class Stage : std::uint8_t { before, after };

  /// The window comes last so that the memory is deregistered before it is freed.
  struct Exposed {
    Allocation memory;
    Window window;
  };

  static Exposed expose(World& world, MemoryKind kind, std::uint64_t size);
  template <class Bytes, class Word>
  Parts<Bytes, Word> parts(Bytes data, Bytes signals, std::uint32_t queue) const;
  Parts<Span, Signal> own(std::uint32_t queue) const;

  std::uint64_t source_word(bool of_initiator, std::uint32_t queue, std::uint64_t index) const;
  std::uint64_t arriving_word(std::uint32_t queue, std::uint64_t index) const;
  std::uint64_t arriving_bytes() const;
  std::vector<std::uint64_t> image(Stage stage, Area area, std::uint32_t queue,
                                   std::uint64_t offset) const;
  void verify_area(Area area, std::uint32_t queue) const;
  void copy(void* to, const void* from, std::size_t size) const;

  Case spec_;
  bool initiator_;
  int peer_;
  std::uint64_t area_size_;
  Exposed data_;
  Exposed signals_;
};

}  // namespace wv::cli
