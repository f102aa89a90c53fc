// One end of a test's connection, and a model of what its memory should hold.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "support/gpu.hpp"
#include "warpverbs/nic.hpp"

namespace wv::test {

/// Loopback, a wide range of ports since other tests hold some, and one lane. The roce path, unless
/// the environment forces another.
Settings test_settings();

struct Layout {
  MemoryKind memory = MemoryKind::host;
  MemoryKind signal_memory = memory;
  std::size_t size = 1U << 18;  ///< Of the source, and of the target.
  Settings settings = test_settings();
  QueueOptions options{};
  std::function<std::byte*(std::size_t)>
      allocate{};  ///< In place of `Gpu::allocate`, for those two.
};

/// What a side tells its peer. It travels between processes as plain bytes.
struct Card {
  std::array<char, 256> address{};
  RemoteSpan source;
  RemoteSpan target;
  RemoteSpan signals;
  std::uint64_t seed = 0;

  RemoteSignal signal(std::size_t index) const { return RemoteSignal(signals.subspan(8 * index)); }
};

/// A NIC and a queue; a source of random bytes, a poisoned target, and signals that start at zero.
class Side {
 public:
  static constexpr std::size_t kSignals = 4;
  static constexpr std::size_t kMirrorSize = 1U << 15;

  Side(Gpu& gpu, const Layout& layout, std::uint64_t source_seed);

  Card card() const;
  void connect(const Card& card);

  Signal signal(std::size_t index) const { return signals.signal(8 * index); }
  std::uint64_t signal_value(std::size_t index) const;
  std::uint64_t target_word(std::size_t offset) const;

  /// The first `kMirrorSize` bytes of the source, where `poster` can read them.
  const std::byte* inline_source(Poster poster) const;

  /// Says that the target should come to hold these bytes of the pattern of `from_seed`.
  void expect(std::size_t offset, std::size_t size, std::uint64_t from_seed, std::size_t from,
              std::string what);
  void expect_word(std::size_t offset, std::uint64_t value, std::string what);

  /// Compares every byte of the target, which must be poison where nothing is expected. Returns
  /// the first differences, or nothing.
  std::string differences() const;

  std::uint64_t seed;
  Nic nic;
  Region source;
  Region target;
  Region signals;
  Queue queue;
  Card peer;

 private:
  struct Expectation {
    std::size_t offset = 0;
    std::vector<std::byte> bytes;
    std::string what;
  };

  std::uint64_t word_at(Span span) const;
  std::string locate(std::size_t offset) const;

  Gpu& gpu_;
  std::byte* mirror_;
  std::vector<Expectation> expectations_;
};

/// Two connected sides in one process.
struct Pair {
  Pair(Gpu& gpu, const Layout& layout) : Pair(gpu, layout, layout) {}
  Pair(Gpu& gpu, const Layout& first, const Layout& second);

  std::string differences() const { return a.differences() + b.differences(); }

  Side a;
  Side b;
};

}  // namespace wv::test
