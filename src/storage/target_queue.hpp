// The target's end of one NVMe queue: it moves each command's data, and responds.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "base/ring.hpp"
#include "storage/channel.hpp"
#include "storage/controller.hpp"
#include "storage/exports.hpp"

namespace wv::storage {

class TargetQueue final : public Protocol, public std::enable_shared_from_this<TargetQueue> {
 public:
  /// Throws `Error` if there is no memory for it.
  TargetQueue(Subsystem& subsystem, Exports& exports, std::uint16_t id);

 private:
  /// Each slot has a small buffer. Longer transfers take turns with these.
  static constexpr std::size_t kLargeBuffers = 8;
  static constexpr std::size_t kSmallBytes = Channel::kReceives * kLargestAdminTransfer;
  static constexpr std::size_t kBytes = kSmallBytes + kLargeBuffers * kTargetLargestTransfer;

  /// A command, from its receive until its response has been acknowledged. Only then is the receive
  /// posted again, so a host that sends too many is made to wait.
  struct Slot {
    nvme::Command command{};
    nvme::Response response{};
    Action action;
    std::byte* data = nullptr;
    transport::Segment for_command, for_data, for_response;
  };

  void start(Channel& channel) override;
  void complete(Channel& channel, const transport::Completion& completion) override;
  bool advance(Channel& channel, Time now) override;
  void end(Status cause) override;

  std::uint64_t index_of(const Slot& slot) const { return &slot - slots_.data(); }
  void offer_receive(Channel& channel, Slot& slot);
  void on_command(Channel& channel, Slot& slot);
  void begin(Channel& channel, Slot& slot);
  void on_fetched(Channel& channel, Slot& slot);
  void on_responded(Channel& channel, Slot& slot);
  void move_data(Channel& channel, Slot& slot, transport::Verb verb);
  void go_to_disk(Slot& slot);
  void respond(Channel& channel, Slot& slot);

  Exports& exports_;
  CommandQueue commands_;
  const Pages memory_;
  std::vector<Slot> slots_;
  std::uint32_t slots_key_ = 0;
  std::uint32_t memory_key_ = 0;
  std::vector<std::byte*> free_large_;
  base::Ring<Slot*> awaiting_large_;

  std::mutex mutex_;
  std::vector<Slot*> from_disk_;
  std::atomic<bool> has_news_ = false;
  std::atomic<bool> ended_ = false;
};

}  // namespace wv::storage
