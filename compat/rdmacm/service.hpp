// What the kernel is to the real librdmacm: the manager, with its queue pair, its timer and a
// thread that sleeps until one of them has work. Everything here needs the lock.
#pragma once

#include <atomic>
#include <map>
#include <optional>
#include <string_view>

#include "rdmacm/device.hpp"
#include "rdmacm/directory.hpp"
#include "rdmacm/objects.hpp"
#include "warpverbs/settings.hpp"

namespace wv::rdmacm {

Time now();

class Service {
 public:
  /// The process's one, made on first use and never destroyed.
  static Service& get();
  /// Null before that.
  static Service* existing();
  /// In a forked child, which has neither the thread nor the NIC.
  static void abandon();
  /// At exit: tells the peers, as the kernel would. This alone needs no lock. An exit from a signal
  /// handler may hold any lock of ours or of libibverbs, so the thread does the work, and is
  /// given a second.
  static void leave();

  const Device& device() const { return device_; }
  Directory& directory() { return directory_; }
  cm::Manager& manager() { return manager_; }
  void warn(std::string_view message) const;

  /// Creates queue pair 1 and the thread, unless they exist.
  void start();
  /// Sends a `cm::Request` or a `cm::Lookup` towards `id.remote`.
  void open(Id& id, const cm::Body& body, bool on_this_host);
  void release(Id& id);
  /// Sends the manager's datagrams, posts its events and sets the timer.
  void flush();

 private:
  /// How long a request waits for its listener. Programs such as perftest dial a moment before
  /// the other end listens, and count on the kernel being slower than we are.
  static constexpr Duration kGrace = std::chrono::milliseconds(500);

  /// A connection to this host whose listener has yet to answer.
  struct Search {
    Destination destination;
    Time until;
  };
  /// A request that has found no listener so far.
  struct Unclaimed {
    cm::Event event;
    Time until;
  };

  Service();
  void run();
  void serve();
  void read_notes();
  void transmit(const cm::Outgoing& outgoing);
  void search(cm::Id connection);
  void look_again();
  void look_again_soon();
  void abort(cm::Id connection, rdma_cm_event_type type, int status);
  void guard(cm::Id connection, const cm::Peer& peer);

  // In arrivals.cpp.
  void on_event(const cm::Event& event);
  void on_request(const cm::Event& event, Time until);
  void admit(Id& listener, const cm::Event& event, const cm::IpHeader& header,
             std::span<const std::byte> data);
  void turn_away(const cm::Event& event, const Destination& destination, Time until);

  Settings settings_;
  Device device_;
  Directory directory_;
  cm::Manager manager_;
  base::FileDescriptor timer_;
  Time timer_set_for_ = kNever;
  std::optional<ManagementPort> port_;
  std::atomic<bool> started_ = false;
  std::atomic<bool> leaving_ = false;  ///< Until the thread has told the peers.
  std::map<cm::Id, Id*> ids_;
  std::map<cm::Id, Search> unlocated_;
  std::vector<Unclaimed> unclaimed_;
  Time next_look_ = kNever;
};

// In addresses.cpp.
bool is_this_host(const base::IpAddress& ip);
Destination destination_of(const Id& id, const base::SocketAddress& address);
/// Copies the addresses to where the application reads them.
void publish_addresses(Id& id);
void attach_device(Id& id);
void set_path(Id& id, const base::IpAddress& peer, std::uint8_t mtu);
/// Refuses a family other than IPv4 and IPv6.
base::SocketAddress address_from(const sockaddr* native);

}  // namespace wv::rdmacm
