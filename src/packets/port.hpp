// What stands behind a `PacketPort`: one thread that moves packets between a source and the queues.
// Like the NIC's threads, it makes no CUDA call.
#pragma once

#include <poll.h>

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "base/file_descriptor.hpp"
#include "packets/receive_queue.hpp"
#include "packets/send_queue.hpp"
#include "packets/source.hpp"
#include "warpverbs/packet_ring.hpp"

namespace wv::packets {

class Port {
 public:
  Port(const PacketPortOptions& options, const Settings& settings,
       const std::shared_ptr<gpu::Platform>& platform);
  Port(const Port&) = delete;
  Port& operator=(const Port&) = delete;
  ~Port() { close(); }

  RunsOn runs_on() const { return memory_.has_gpu() ? RunsOn::gpu : RunsOn::cpu; }
  detail::ReceiveHandle receiver(std::uint32_t queue, RunsOn runs_on);
  detail::SendHandle sender(std::uint32_t queue, RunsOn runs_on);
  detail::HandoffHandle create_ring(std::uint32_t depth, RunsOn from, RunsOn to);
  void close();
  PacketPortInfo info();
  PacketCounters counters();

 private:
  void require_place(RunsOn runs_on) const;
  const detail::PacketEnd& choose(QueueEnd& end, RunsOn runs_on) const;
  void wake() const;

  // The thread's own.
  void run();
  bool receive();
  void steer(const Packet& packet);
  bool wait_for_room(ReceiveQueue& queue, const Packet& packet, std::uint32_t rule);
  bool keep_waiting();
  bool send();
  void rest(std::chrono::nanoseconds idle);
  void check_source();
  void end_receiving();
  void end_sending();

  const Settings settings_;
  Rules rules_;
  PortMemory memory_;
  std::vector<ReceiveQueue> receive_queues_;
  std::vector<SendQueue> send_queues_;
  std::unique_ptr<Source> source_;
  const bool shares_cores_;

  std::uint64_t left_;  ///< Until the packet limit.
  bool receiving_ = true;
  std::array<Count, kMaxPacketRules + 1> matches_;
  std::vector<pollfd> awaited_;

  std::mutex setup_mutex_;  ///< For handles and rings. It is held across CUDA calls.
  std::mutex mutex_;        ///< For `info_`, `closed_` and the source's counters.
  PacketPortInfo info_;
  bool closed_ = false;
  std::atomic<bool> has_senders_ = false;
  std::atomic<bool> closing_ = false;
  const base::FileDescriptor bell_;
  std::once_flag joined_;
  std::thread thread_;
};

}  // namespace wv::packets
