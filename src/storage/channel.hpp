// A standard reliable connection on one of the software NIC's lanes, for a protocol to run on.
#pragma once

#include <memory>
#include <mutex>

#include "nic/progress.hpp"
#include "transport/queue_pair.hpp"

namespace wv::storage {

class Channel;

/// The protocol. Its virtual calls are made with the lane's lock, and must not block.
class Protocol {
 public:
  virtual ~Protocol() = default;

  /// From any thread: asks for `advance`. It does nothing once the channel is gone.
  void ring();

  virtual void start(Channel& channel) = 0;
  /// Only work that succeeded. Its buffers are free again.
  virtual void complete(Channel& channel, const transport::Completion& completion) = 0;
  virtual bool advance(Channel& channel, Time now) = 0;
  /// The latest time for the next `advance`.
  virtual Time deadline() const { return kNever; }
  /// The last call. The channel touches no memory after it.
  virtual void end(Status cause) = 0;

 private:
  friend class Channel;
  std::mutex ringing_;
  Channel* channel_ = nullptr;
};

class Channel final : public nic::Endpoint, private wire::PacketSink {
 public:
  static constexpr std::uint32_t kReceives = 256;
  static constexpr std::uint32_t kReads = 16;  ///< RDMA reads in flight.

  /// What the two ends have agreed.
  struct Terms {
    base::SocketAddress peer;
    std::uint32_t peer_queue = 0;
    std::uint32_t send_psn = 0;
    std::uint32_t receive_psn = 0;
    std::uint32_t mtu = 0;
    std::uint32_t reads = 0;
    std::uint32_t peer_buffer = 0;  ///< Of its socket, if it is warpverbs.
    bool selective = false;
  };

  /// `on_failure` is called once, with the lane's lock.
  Channel(nic::Progress& progress, const nic::LaneResources& lane, std::uint32_t number,
          std::shared_ptr<Protocol> protocol, std::function<void()> on_failure);

  void establish(const Terms& terms);
  /// Stops the protocol from ringing, which must come before the lane removes the channel.
  void silence();

  /// The peer reaches nothing but what is registered here, for this channel alone.
  memory::RegionTable& regions() { return regions_; }
  /// Work that finds no room fails the channel.
  void post(const transport::SendRequest& request);
  void post(const transport::ReceiveRequest& request);

  void receive(const link::Arrival& arrival, Time now) override;
  bool advance(Time now) override;
  bool report() override;
  bool idle() const override { return ended_ || (pair_.idle() && protocol_->deadline() == kNever); }
  Time deadline() const override { return std::min(pair_.deadline(), protocol_->deadline()); }
  bool may_have_jobs() const override { return false; }
  void fail(Status cause) override { pair_.fail(cause); }

 private:
  friend class Protocol;
  bool send(const wire::Headers& headers, std::span<const std::byte> payload,
            Payload kind) override {
    return lane_.link.send(route_, headers, payload, kind);
  }

  nic::Progress& progress_;
  const nic::LaneResources lane_;
  const std::shared_ptr<Protocol> protocol_;
  const std::function<void()> on_failure_;
  memory::RegionTable regions_;
  transport::CompletionQueue completions_;
  transport::QueuePair pair_;
  link::Route route_;
  bool peer_is_warpverbs_ = false;
  bool ended_ = false;
};

}  // namespace wv::storage
