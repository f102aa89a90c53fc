// A software NIC with a connection manager: it makes and ends channels, at either end.
#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "cm/manager.hpp"
#include "nic/roce_path.hpp"
#include "storage/channel.hpp"
#include "storage/nvme.hpp"

namespace wv::storage {

class Fabric {
 public:
  using Greeting = std::array<std::byte, nvme::admission::kSize>;

  /// The answer to a request. Without a protocol, it is a rejection.
  struct Admission {
    std::shared_ptr<Protocol> protocol;
    Greeting greeting{};
  };
  struct Listener {
    std::uint16_t port = 0;
    /// It is also told how many channels there are.
    std::function<Admission(const Greeting&, std::size_t)> admit;
  };

  /// On `settings.address`. One that listens needs UDP port 4791 there. Throws `Error`.
  explicit Fabric(const Settings& settings, Listener listener);
  Fabric(const Fabric&) = delete;
  Fabric& operator=(const Fabric&) = delete;
  ~Fabric();

  const base::IpAddress& ip() const { return path_.interface().ip; }
  std::uint32_t lanes() const { return nic_.lanes; }

  /// Blocks until the channel is established. Throws an `Error` that says why it is not.
  cm::Id connect(const base::SocketAddress& target, const Greeting& greeting,
                 const std::function<std::shared_ptr<Protocol>()>& make_protocol);
  /// The protocol has ended when this returns.
  void close(cm::Id id);

 private:
  class Doorway;
  struct Link {
    Channel* channel = nullptr;
    std::uint32_t first_psn = 0;
    std::uint8_t mtu = 0;  ///< As the connection manager counts it.
    bool is_awaited = false;
    std::optional<cm::Event> answer{};
  };
  struct Letter {
    cm::Peer peer;
    cm::Datagram datagram;
  };

  nic::Progress& lane_of(std::uint32_t number);
  void deliver(const Letter& letter);
  void run();

  // These need the lock.
  Link make_link(std::shared_ptr<Protocol> protocol, std::uint8_t mtu);
  void establish(const Link& link, const cm::Peer& peer, const cm::Offer& offer,
                 std::span<const std::byte> data);
  void drop(const Link& link);
  void release(cm::Id id);
  void flush();
  void send(const cm::Outgoing& outgoing);
  void on_event(const cm::Event& event);
  void on_request(const cm::Event& event);
  void introduce(std::span<std::byte> data, const Greeting& greeting) const;
  cm::Request request_for(const base::SocketAddress& target, const Link& link,
                          const Greeting& greeting) const;

  const Settings settings_;
  const Listener listener_;

  // Lanes take this lock, so nothing waits for a lane while it holds it.
  std::mutex mail_mutex_;
  std::condition_variable mail_came_;
  std::vector<Letter> letters_;
  std::vector<std::uint32_t> failed_;  ///< The numbers of channels.
  bool has_news_ = false;
  bool stopping_ = false;

  nic::RocePath path_;
  const NicInfo nic_;
  const std::uint32_t number_prefix_;

  std::mutex mutex_;
  std::condition_variable answered_;
  cm::Manager manager_;
  std::map<cm::Id, Link> links_;
  std::uint32_t next_lane_ = 0;
  std::thread thread_;
};

}  // namespace wv::storage
