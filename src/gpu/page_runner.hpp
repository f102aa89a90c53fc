// How a kernel posts scattered pages. Like the rings' code, it also runs on one CPU thread.
#pragma once

#include <cstdint>

#include "gpu/page_launch.hpp"
#include "warpverbs/detail/batch.hpp"
#include "warpverbs/detail/queue_waits.hpp"

namespace wv::gpu {

/// Block `block` of `blocks` posts its share to one queue, and waits for that queue. No block waits
/// for another, so they need not fit on the GPU together. The stream's next step finds any failure.
template <class Group>
WV_HOST_DEVICE WV_INLINE void post_pages(const Group& group, const PageLaunch& launch,
                                         std::uint32_t block, std::uint32_t blocks) {
  const detail::QueueHandle& queue = launch.queues[block % launch.queue_count];
  const auto team = group.team();
  const std::uint64_t poster = group.rank() / team.size() * blocks + block;
  const std::uint64_t posters = group.size() / team.size() * blocks;
  const std::uint64_t total = launch.pieces.count();
  WV_NO_UNROLL
  for (std::uint64_t first = poster * launch.run; first < total; first += posters * launch.run) {
    const auto count =
        static_cast<std::uint32_t>(total - first < launch.run ? total - first : launch.run);
    const detail::Run run = detail::reserve_batch(team, queue, count);
    WV_NO_UNROLL
    for (std::uint32_t slot = 0; slot < count; ++slot) {
      detail::fill(team, queue, run, slot, launch.pieces[first + slot]);
    }
    if (detail::commit(team, queue, run).status != Status::ok) break;
  }
  detail::wait_all(group, queue, {});
}

}  // namespace wv::gpu
