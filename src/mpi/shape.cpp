#include "mpi/shape.hpp"

#include <algorithm>
#include <cstring>

#include "base/fail.hpp"
#include "warpverbs/limits.hpp"

namespace wv::mpi {
namespace {

using gpu::Strided;

/// With `kLevels` of them, no sum of such lengths overflows.
constexpr std::uint64_t kLongestLoop = std::uint64_t{1} << 56;

std::uint64_t magnitude(std::int64_t value) {
  return value < 0 ? 0 - static_cast<std::uint64_t>(value) : static_cast<std::uint64_t>(value);
}

template <class Copy>
void for_each_run(const Strided& memory, std::uint32_t offset, std::size_t size, Copy copy) {
  for (std::uint32_t done = 0; done < size;) {
    const std::uint32_t at = offset + done;
    const std::size_t length = std::min<std::size_t>(memory.run - at % memory.run, size - done);
    copy(detail::at_address(memory.address_of(at)), done, length);
    done += static_cast<std::uint32_t>(length);
  }
}

}  // namespace

Strided repeat(Strided inner, std::uint64_t count, std::int64_t stride) {
  if (count == 0 || inner.size == 0) return {};
  if (count == 1) return inner;
  if (count > kMaxMessageSize / inner.size) {
    base::fail("a message has at most {} bytes, and this has {} times {}; send it in parts",
               kMaxMessageSize, count, inner.size);
  }
  if (magnitude(stride) > kLongestLoop / count) {
    base::fail("a datatype's stride of {} bytes reaches beyond any memory", stride);
  }
  const auto levels = static_cast<std::size_t>(std::ranges::find(inner.counts, 1U) - inner.counts);
  const auto times = static_cast<std::uint32_t>(count);
  inner.size *= times;
  if (levels == 0 && stride == inner.run) {
    inner.run *= times;
  } else if (levels != 0 && stride == inner.counts[levels - 1] * inner.strides[levels - 1]) {
    inner.counts[levels - 1] *= times;
  } else if (levels < Strided::kLevels) {
    inner.counts[levels] = times;
    inner.strides[levels] = stride;
  } else {
    base::fail("this datatype and count have more than {} levels of strides; send it in parts",
               Strided::kLevels);
  }
  return inner;
}

Bounds bounds_of(const Strided& memory) {
  Bounds bounds{memory.address, memory.run};
  for (std::uint32_t level = 0; level < Strided::kLevels; ++level) {
    const std::uint64_t reach = (memory.counts[level] - 1) * magnitude(memory.strides[level]);
    if (memory.strides[level] < 0) bounds.begin -= reach;
    bounds.size += reach;
  }
  return bounds;
}

bool lies_within(const Strided& memory, std::uint64_t size) {
  std::uint64_t bytes = memory.run;
  for (std::uint32_t level = 0; level < Strided::kLevels; ++level) {
    const std::uint32_t count = memory.counts[level];
    if (count == 0 || magnitude(memory.strides[level]) > kLongestLoop / count) return false;
    bytes = std::min(bytes * count, kMaxMessageSize + 1);
  }
  const Bounds bounds = bounds_of(memory);
  return bytes == memory.size && bounds.begin <= size && bounds.size <= size - bounds.begin;
}

void gather(std::span<std::byte> to, const Strided& from, std::uint32_t offset) {
  for_each_run(from, offset, to.size(),
               [&](const std::byte* run, std::size_t at, std::size_t size) {
                 std::memcpy(to.data() + at, run, size);
               });
}

void scatter(const Strided& to, std::uint32_t offset, std::span<const std::byte> from) {
  for_each_run(to, offset, from.size(), [&](std::byte* run, std::size_t at, std::size_t size) {
    std::memcpy(run, from.data() + at, size);
  });
}

}  // namespace wv::mpi
