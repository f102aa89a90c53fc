// The initiator's end of one NVMe queue.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <vector>

#include "storage/channel.hpp"
#include "storage/nvme.hpp"
#include "warpverbs/storage_result.hpp"

namespace wv::storage {

/// A command with its data. The target can reach the data only while the command is under way.
struct Exchange {
  nvme::Command command{};
  std::span<std::byte> data{};
  bool sends_data = false;

  IoStatus delivery = IoStatus::pending;  ///< `ok` once the target has responded, with these:
  std::uint16_t status = 0;
  std::uint64_t result = 0;
};

class HostQueue final : public Protocol {
 public:
  /// A command that has no response after `timeout` ends the queue.
  HostQueue(std::uint32_t depth, Duration timeout);

  /// From any thread. Returns when each has its response, or the queue has ended.
  void run(std::span<Exchange> exchanges);
  /// Commands that callers are waiting for.
  std::size_t load() const { return load_.load(std::memory_order_relaxed); }

 private:
  struct Caller {
    std::size_t left = 0;
    std::condition_variable done;
  };
  struct Call {
    Exchange* exchange = nullptr;
    Caller* caller = nullptr;
  };
  /// It is free once its response has come and its send has completed.
  struct Slot {
    Call call;
    bool sending = false;
    std::uint32_t key = 0;
    Time deadline{};
    nvme::Command command{};
    transport::Segment segment;
  };

  void start(Channel& channel) override;
  void complete(Channel& channel, const transport::Completion& completion) override;
  bool advance(Channel& channel, Time now) override;
  Time deadline() const override { return deadline_; }
  void end(Status cause) override;

  void offer_receive(Channel& channel, std::size_t index);
  void send(Channel& channel, const Call& call, Time now);
  void finish(const Call& call, IoStatus delivery);

  const Duration timeout_;

  // The lane's.
  std::vector<Slot> slots_;
  std::vector<std::uint16_t> free_;
  std::vector<nvme::Response> responses_;
  std::vector<transport::Segment> receives_;
  std::uint32_t responses_key_ = 0;
  Time deadline_ = kNever;

  std::mutex mutex_;
  std::deque<Call> waiting_;
  std::atomic<bool> has_waiting_ = false;
  std::atomic<std::size_t> load_ = 0;
  bool ended_ = false;
};

}  // namespace wv::storage
