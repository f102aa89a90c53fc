#pragma once

#include <fmt/format.h>

#include "gpu/cuda_gpu.hpp"
#include "support/conformance.hpp"

namespace wv::test {

inline constexpr Place kByThread{"thread", kThread};
inline constexpr Place kByWarp{"warp", kWarp};
inline constexpr Place kByBlock{"block", kBlock};

constexpr Place on_local(Place place) {
  place.local = true;
  return place;
}

inline CudaGpu& as_cuda(Gpu& gpu) { return dynamic_cast<CudaGpu&>(gpu); }

/// `Side::differences` for a target in GPU memory that is too large to copy: it must hold `size`
/// bytes at `to` from offset `from` of the peer's source, and poison everywhere else.
inline testing::AssertionResult holds_only(CudaGpu& gpu, const Side& side, std::size_t to,
                                           std::size_t from, std::size_t size) {
  const Span target = side.target.span();
  std::string trouble;
  const auto compare = [&](const char* part, Span span, std::uint64_t seed) {
    const auto wrong = gpu.first_difference(span.data(), span.size(), seed, from);
    if (!wrong) return;
    std::byte found{};
    gpu.download(&found, span.data() + *wrong, 1);
    trouble += fmt::format("byte {} of {} ({} bytes at {:#x}) is {:#04x}, not {:#04x}\n", *wrong,
                           part, span.size(), span.address(), static_cast<int>(found),
                           static_cast<int>(pattern_byte(seed, from + *wrong)));
  };
  compare("the guard before", target.subspan(0, to), kPoison);
  compare("the data", target.subspan(to, size), side.peer.seed);
  compare("the guard after", target.subspan(to + size), kPoison);
  return no(trouble);
}

}  // namespace wv::test
