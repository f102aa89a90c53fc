// A paged transfer as its kernel gets it: by value, so that a graph can keep it.
#pragma once

#include <cstdint>

#include "warpverbs/detail/layout.hpp"
#include "warpverbs/pages.hpp"

namespace wv::gpu {

/// A good `PageOperation`, cut into writes or reads of at most `most` bytes.
class Pieces {
 public:
  Pieces() = default;
  Pieces(const PageOperation& operation, std::uint32_t most)
      : operation_(operation),
        local_limit_(operation.local.size() / operation.page_size),
        remote_limit_(operation.remote.size() / operation.page_size),
        most_(most),
        in_page_(static_cast<std::uint32_t>((operation.page_size + most - 1) / most)) {}

  WV_HOST_DEVICE std::uint64_t count() const { return operation_.local_pages.size() * in_page_; }

  /// One with a bad index has an invalid span, which a queue refuses.
  WV_HOST_DEVICE WV_INLINE Operation operator[](std::uint64_t number) const {
    const std::uint64_t page = number / in_page_;
    const std::uint64_t offset = (number - page * in_page_) * most_;
    const std::uint64_t left = operation_.page_size - offset;
    const std::uint64_t size = left < most_ ? left : most_;
    const auto start = [&](std::int64_t index, std::uint64_t limit) {
      const auto place = static_cast<std::uint64_t>(index);
      return place < limit ? place * operation_.page_size + offset : ~std::uint64_t{0};
    };
    return detail::make_operation(
        operation_.kind,
        operation_.local.subspan(start(operation_.local_pages[page], local_limit_), size),
        operation_.remote.subspan(start(operation_.remote_pages[page], remote_limit_), size), {});
  }

 private:
  PageOperation operation_;
  std::uint64_t local_limit_ = 0;
  std::uint64_t remote_limit_ = 0;
  std::uint32_t most_ = 1;
  std::uint32_t in_page_ = 1;
};

struct PageLaunch {
  static constexpr std::uint32_t kThreads = 512;

  Pieces pieces;
  std::uint32_t run = 1;  ///< The pieces that a warp posts behind one fence.
  std::uint32_t queue_count = 0;
  detail::QueueHandle queues[kMaxGroupQueues];
};

}  // namespace wv::gpu
