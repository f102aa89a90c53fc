// A long transfer, or many scattered pages in one call, spread over the queues to one peer. It
// needs no CUDA header and no nvcc.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "warpverbs/operation.hpp"
#include "warpverbs/queue.hpp"

namespace wv {

inline constexpr std::uint32_t kMaxGroupQueues = 16;  ///< Queues in a `QueueGroup`.
inline constexpr std::uint64_t kMaxPages = 1U << 24;  ///< Pages in one operation.

/// Page numbers, which it does not own. Page `n` of a span begins `n` page sizes into it.
class PageIndices {
 public:
  constexpr PageIndices() = default;
  constexpr PageIndices(const std::int32_t* indices, std::uint64_t count)
      : data_(indices), count_(count), width_(sizeof *indices) {}
  constexpr PageIndices(const std::int64_t* indices, std::uint64_t count)
      : data_(indices), count_(count), width_(sizeof *indices) {}
  /// Pages 0 to `count - 1`, in order.
  static constexpr PageIndices first(std::uint64_t count) {
    PageIndices indices;
    indices.count_ = count;
    indices.width_ = 0;
    return indices;
  }

  /// Whether the numbers are in memory, as all are but those of `first`.
  WV_HOST_DEVICE bool is_listed() const { return width_ != 0; }
  WV_HOST_DEVICE const void* data() const { return data_; }
  WV_HOST_DEVICE std::uint64_t size() const { return count_; }
  WV_HOST_DEVICE std::uint32_t width() const { return width_; }
  WV_HOST_DEVICE std::int64_t operator[](std::uint64_t at) const {
    if (!is_listed()) return static_cast<std::int64_t>(at);
    return width_ == sizeof(std::int32_t) ? static_cast<const std::int32_t*>(data_)[at]
                                          : static_cast<const std::int64_t*>(data_)[at];
  }

 private:
  const void* data_ = nullptr;
  std::uint64_t count_ = 0;
  std::uint32_t width_ = sizeof(std::int64_t);
};

/// Make it with `op::write_pages` or `op::read_pages`.
struct PageOperation {
  OperationKind kind = OperationKind::write;
  Span local;
  RemoteSpan remote;
  PageIndices local_pages;
  PageIndices remote_pages;
  std::uint64_t page_size = 0;
  Extras extras;  ///< Only a signal, which follows all the pages.

  /// Whatever is wrong with it that can be seen without reading the indices.
  Status check() const noexcept;
};

/// Pages land in any order, so a target page that is named twice may get parts of both sources.
namespace op {

/// Copies page `from_pages[i]` of `from` to page `to_pages[i]` of `to`, for every `i`.
constexpr PageOperation write_pages(RemoteSpan to, PageIndices to_pages, Span from,
                                    PageIndices from_pages, std::uint64_t page_size,
                                    const Extras& extras = {}) {
  return {OperationKind::write, from, to, from_pages, to_pages, page_size, extras};
}

constexpr PageOperation read_pages(Span to, PageIndices to_pages, RemoteSpan from,
                                   PageIndices from_pages, std::uint64_t page_size,
                                   const Extras& extras = {}) {
  return {OperationKind::read, to, from, to_pages, from_pages, page_size, extras};
}

}  // namespace op

/// Queues of one NIC that lead to the same peer. Queues that were made one after another are on
/// different lanes, and each lane adds its bandwidth. A depth of 256 suits them best, since what a
/// kernel stages further ahead has left the CPU's cache when it is sent. The group is valid while
/// they are neither destroyed nor moved, and any number of threads may use it at once.
class QueueGroup {
 public:
  /// Throws `Error` unless there are 1 to `kMaxGroupQueues`, all of one NIC.
  explicit QueueGroup(std::span<Queue* const> queues);

  /// From a CPU thread, with the indices in host memory. It blocks until the pages and the signal
  /// have landed. A bad operation or index sends nothing, and fails no queue. After `interrupted`,
  /// some pages may still be on their way, until `wait_all` on each queue.
  Status transfer(const PageOperation& operation) const noexcept;

  /// The set-up for transfers on streams, which the first of them otherwise does. Like
  /// `Queue::device` it can wait for running kernels, so call it before enqueuing a wait.
  void prepare() const;

  /// Holds the stream until the pages have landed, and then posts the signal. It may be captured.
  /// The indices are in GPU or pinned memory, and are read each time that the stream gets here.
  /// A bad operation throws `Error`. A bad index fails the group's queues, as a failed wait of a
  /// `Sequence` does, and no signal is sent.
  void transfer(CudaStream stream, const PageOperation& operation) const;

  /// The same two for one registered `op::write` or `op::read`, of which each queue takes a share.
  /// It may be longer than `kMaxMessageSize`.
  Status transfer(const Operation& operation) const noexcept;
  void transfer(CudaStream stream, const Operation& operation) const;

  /// The other end's part: holds the stream until the signal reaches `value`, and meanwhile moves
  /// what arrives on the lanes of all the queues.
  void wait(CudaStream stream, Signal signal, std::uint64_t value, Timeout timeout = {}) const;

 private:
  std::vector<Queue*> queues_;
};

}  // namespace wv
