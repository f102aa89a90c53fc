// Work requests between a thread that posts and the lane.
#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <bit>
#include <cstddef>
#include <memory>
#include <mutex>

#include "base/ip_address.hpp"
#include "transport/work.hpp"

namespace wv::ibverbs {

struct PostedSend {
  transport::SendRequest request;  ///< Its `id` is its place in the ring.
  std::uint64_t wr_id;
  base::SocketAddress peer;  ///< Of a datagram.
};

/// Each entry is a `Head` and room for what that points to. It stays there until it is retired.
template <class Head>
class WorkRing {
 public:
  /// `depth` is a power of two, or zero. Pages are touched only as they are used.
  WorkRing(std::uint32_t depth, std::size_t room)
      : depth_(depth),
        stride_((sizeof(Head) + room + 63) / 64 * 64),
        bytes_(static_cast<std::byte*>(::operator new(depth* stride_, kLine))) {}

  Head& operator[](std::uint64_t index) const {
    return *reinterpret_cast<Head*>(bytes_.get() + (index & (depth_ - 1)) * stride_);
  }
  template <class T>
  static T* room_of(Head& head) {
    return reinterpret_cast<T*>(&head + 1);
  }

  // For the poster, who holds `posting`.
  std::uint64_t end() const { return posted_.load(std::memory_order_relaxed); }
  bool has_room_for(std::uint64_t index) {
    if (index - known_retired_ < depth_) return true;
    known_retired_ = retired_.load(std::memory_order_acquire);
    return index - known_retired_ < depth_;
  }
  bool empty() const { return retired_.load(std::memory_order_relaxed) == end(); }
  void publish(std::uint64_t end, std::memory_order order) { posted_.store(end, order); }

  // For the lane.
  template <class Take>
  bool take_all(Take take) {
    const std::uint64_t end = posted_.load();
    if (taken_ == end) return false;
    while (taken_ != end) take((*this)[taken_++]);
    return true;
  }
  std::uint64_t taken() const { return taken_; }
  std::uint64_t retired() const { return retired_.load(std::memory_order_relaxed); }
  void retire_before(std::uint64_t index) { retired_.store(index, std::memory_order_release); }
  /// Needs `posting` too.
  void discard() { retire_before(taken_ = end()); }

  std::mutex posting;

 private:
  static constexpr std::align_val_t kLine{64};
  struct Free {
    void operator()(std::byte* bytes) const { ::operator delete(bytes, kLine); }
  };

  std::uint64_t known_retired_ = 0;
  alignas(64) const std::uint64_t depth_;
  const std::size_t stride_;
  const std::unique_ptr<std::byte, Free> bytes_;
  alignas(64) std::atomic<std::uint64_t> posted_{0};
  alignas(64) std::atomic<std::uint64_t> retired_{0};
  alignas(64) std::uint64_t taken_ = 0;
};

using SendRing = WorkRing<PostedSend>;
using ReceiveRing = WorkRing<transport::ReceiveRequest>;

/// Copies a scatter list of the application's to `to`.
inline transport::Buffers copy_list(const ibv_sge* list, std::size_t count,
                                    transport::Segment* to) {
  for (std::size_t i = 0; i < count; ++i) to[i] = {list[i].addr, list[i].length, list[i].lkey};
  return {{to, count}};
}

}  // namespace wv::ibverbs
