#pragma once

#include <condition_variable>
#include <cstdint>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <thread>
#include <utility>

#include "base/file_descriptor.hpp"
#include "local/messages.hpp"
#include "local/poller.hpp"
#include "nic/path.hpp"

namespace wv::local {

/// The owner's side: it offers a NIC's GPU regions to the queues of peers, and takes them back.
/// Its thread makes no CUDA call and waits for no GPU.
class Exporter {
 public:
  explicit Exporter(const Settings& settings) : settings_(settings) {}
  Exporter(const Exporter&) = delete;
  Exporter& operator=(const Exporter&) = delete;
  ~Exporter();

  /// Does nothing after the first call. If it fails, peers say why they have no mappings.
  void listen(const NicInfo& nic);

  // These three return when the peers' tables agree, or after `kSetUpPatience`.
  void add_region(const Offer& offer, ProtectionDomain domain);
  /// Of a queue that has connected on the local path.
  void add_queue(const nic::PathQueue& queue, ProtectionDomain domain);
  void remove_queue(const nic::PathQueue& queue);

  /// Returns when no peer's kernel is in the region, or after `Settings::timeout`.
  void remove_region(std::uint32_t key);

 private:
  struct OwnQueue {
    const nic::PathQueue* queue = nullptr;
    std::uint32_t token = 0;
    ProtectionDomain domain;
  };
  struct Client {
    explicit Client(base::FileDescriptor accepted) : socket(std::move(accepted)) {}

    base::FileDescriptor socket;
    std::optional<Greeting> greeting;
    std::set<std::uint32_t> keys;        ///< That it has been offered.
    std::set<std::uint64_t> unanswered;  ///< Serials.
    bool dismissed = false;              ///< It hears no more, and hanging up answers everything.
    bool late = false;                   ///< Set-up does not wait for it until it has caught up.
  };
  using Lock = std::unique_lock<std::mutex>;

  void run(int listener, const Poller& poller);
  void accept(int listener);
  bool serve(Client& client);
  const OwnQueue* queue_of(const Client& client) const;
  void offer_what_is_new(Client& client);
  void notify(Client& client, Notice::Kind kind, const Offer& offer);
  static void dismiss(Client& client);
  void await_set_up(Lock& lock, std::uint64_t after);

  const Settings& settings_;
  std::mutex mutex_;
  std::condition_variable answered_;
  std::map<std::uint32_t, std::pair<Offer, ProtectionDomain>> regions_;  ///< By key.
  std::map<std::uint32_t, OwnQueue> queues_;                             ///< By number.
  std::list<Client> clients_;  ///< Only the thread adds and removes them.
  std::uint64_t serial_ = 0;
  bool stopping_ = false;
  std::optional<Poller> poller_;
  base::FileDescriptor listener_;
  std::thread thread_;
};

}  // namespace wv::local
