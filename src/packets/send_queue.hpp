// The port's end of a transmit queue.
#pragma once

#include <cstdint>

#include "packets/port_memory.hpp"
#include "packets/source.hpp"

namespace wv::packets {

class SendQueue {
 public:
  static std::uint32_t stride_for(std::uint32_t frame_size) {
    return (frame_size + 15 + 63) / 64 * 64;
  }

  SendQueue(PortMemory& memory, std::uint32_t depth, std::uint32_t frame_size);

  detail::SendHandle handle(const detail::PacketEnd& writer) const {
    return {writer, news_, area_};
  }

  /// Sends one burst of the frames that are due. Returns whether it got anywhere.
  bool serve(Source& source);
  /// After `serve`: the time that the next frame waits for, or zero.
  std::uint64_t due() const { return due_; }
  /// After `serve`: whether the operating system had no room for a frame that is due.
  bool is_blocked() const { return is_blocked_; }

  /// Senders get `Status::closed` from now on.
  void close();
  /// After `close`: counts the frames that are committed and unsent as failures.
  void abandon();

  QueueEnd end;
  Count sent;
  Count failures;

 private:
  void find_commits();
  detail::SendEntry& entry(std::uint64_t position) const {
    return area_.entries[position & area_.mask];
  }

  detail::RingNews* news_;
  detail::SendArea area_;
  std::uint64_t next_ = 0;
  std::uint64_t committed_ = 0;
  std::uint64_t due_ = 0;
  bool is_blocked_ = false;
};

}  // namespace wv::packets
