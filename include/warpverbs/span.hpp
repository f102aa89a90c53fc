// Names for registered memory. All are small and trivially copyable: pass them to kernels by
// value. None owns anything; the `Region` that they came from must outlive their use.
#pragma once

#include <cstddef>
#include <cstdint>

#include "warpverbs/detail/annotations.hpp"

namespace wv {

class Region;

/// Where registered memory lives.
enum class MemoryKind : std::uint8_t {
  host,    ///< Ordinary memory. A kernel may name it in operations, but cannot wait on it.
  pinned,  ///< Host memory that the GPU can address, from `cudaHostAlloc`.
  gpu,     ///< From `cudaMalloc`, `cudaMallocAsync`, `cudaMallocManaged` or `cuMemMap`.
};

namespace detail {

/// What local and remote spans share: a keyed range that remembers a bad `subspan`.
template <class Self>
class KeyedRange {
 public:
  WV_HOST_DEVICE constexpr std::uint64_t address() const { return address_; }
  WV_HOST_DEVICE constexpr std::uint64_t size() const { return size_; }
  WV_HOST_DEVICE constexpr std::uint32_t key() const { return key_; }

  /// False after a `subspan` that did not fit. Using such a span gives `Status::out_of_range`.
  WV_HOST_DEVICE constexpr bool valid() const { return valid_; }

  /// `size` bytes from `offset`.
  WV_HOST_DEVICE constexpr Self subspan(std::uint64_t offset, std::uint64_t size) const {
    Self part = static_cast<const Self&>(*this);
    KeyedRange& range = part;
    range.valid_ = valid_ && offset <= size_ && size <= size_ - offset;
    range.address_ = range.valid_ ? address_ + offset : 0;
    range.size_ = range.valid_ ? size : 0;
    return part;
  }

  /// Everything from `offset`.
  WV_HOST_DEVICE constexpr Self subspan(std::uint64_t offset) const {
    return subspan(offset, size_ - offset);
  }

 protected:
  constexpr KeyedRange() = default;
  WV_HOST_DEVICE constexpr KeyedRange(std::uint64_t address, std::uint64_t size, std::uint32_t key)
      : address_(address), size_(size), key_(key) {}

 private:
  std::uint64_t address_ = 0;
  std::uint64_t size_ = 0;
  std::uint32_t key_ = 0;
  bool valid_ = true;
};

}  // namespace detail

/// Bytes of a region of this process. The default span is empty.
class Span : public detail::KeyedRange<Span> {
 public:
  constexpr Span() = default;

  /// Prefer `Region::span`. The NIC checks the key and the range; `kind` must be the truth.
  WV_HOST_DEVICE constexpr Span(std::uint64_t address, std::uint64_t size, std::uint32_t key,
                                MemoryKind kind, bool gpu_direct = false)
      : KeyedRange(address, size, key), kind_(kind), gpu_direct_(gpu_direct) {}

  WV_HOST_DEVICE constexpr MemoryKind kind() const { return kind_; }

  /// Whether it is GPU memory that the NIC reaches itself, by GPUDirect RDMA.
  WV_HOST_DEVICE constexpr bool gpu_direct() const { return gpu_direct_; }

  template <class T = std::byte>
  WV_HOST_DEVICE T* data() const {
    return reinterpret_cast<T*>(address());  // NOLINT(performance-no-int-to-ptr)
  }

 private:
  MemoryKind kind_ = MemoryKind::host;
  bool gpu_direct_ = false;
};

/// Bytes of a peer's region. Send it to peers as plain bytes; whoever has it can use the memory.
class RemoteSpan : public detail::KeyedRange<RemoteSpan> {
 public:
  constexpr RemoteSpan() = default;

  /// From the address, length and remote key that a verbs program gives out.
  WV_HOST_DEVICE constexpr RemoteSpan(std::uint64_t address, std::uint64_t size, std::uint32_t key)
      : KeyedRange(address, size, key) {}

  /// True when it came from `Region::remote`, so that its bounds are known to be the region's.
  /// Long writes to such a span travel faster, as a run of equal packets.
  WV_HOST_DEVICE constexpr bool bounds_known() const { return bounds_known_; }

 private:
  friend class Region;
  bool bounds_known_ = false;
};

static_assert(sizeof(RemoteSpan) == 24, "its bytes travel between releases");

/// A 64-bit counter in this process that peers advance and that a wait watches: the first
/// 8 bytes of `word`, which must be aligned to 8.
struct Signal {
  constexpr Signal() = default;
  WV_HOST_DEVICE constexpr explicit Signal(Span span) : word(span.subspan(0, 8)) {}
  Span word;
};

/// A peer's `Signal`.
struct RemoteSignal {
  constexpr RemoteSignal() = default;
  WV_HOST_DEVICE constexpr explicit RemoteSignal(RemoteSpan span) : word(span.subspan(0, 8)) {}
  RemoteSpan word;
};

}  // namespace wv
