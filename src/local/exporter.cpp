#include "local/exporter.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "base/local_socket.hpp"
#include "base/log.hpp"
#include "base/thread.hpp"

namespace wv::local {
namespace {

/// Each takes a file descriptor. Further ones are turned away.
constexpr std::size_t kMostClients = std::size_t{2} * detail::kMaxMappingQueues;

bool has_any_in(const std::set<std::uint64_t>& serials, std::uint64_t after, std::uint64_t last) {
  const auto next = serials.upper_bound(after);
  return next != serials.end() && *next <= last;
}

}  // namespace

Exporter::~Exporter() {
  if (!poller_ || !thread_.joinable()) return;
  {
    const Lock lock(mutex_);
    stopping_ = true;
  }
  poller_->wake();
  thread_.join();
}

void Exporter::listen(const NicInfo& nic) {
  const Lock lock(mutex_);
  if (poller_) return;
  try {
    const Poller& poller = poller_.emplace();
    listener_ = base::listen_locally(socket_name(nic.ip, nic.port));
    if (!listener_) base::fail("cannot listen on a Unix socket ({})", base::error_text());
    const int listener = listener_.get();
    thread_ = base::start_thread("wv-offers", [this, listener, &poller] { run(listener, poller); });
  } catch (const Error& error) {
    listener_ = {};
    base::log(settings_.log, LogLevel::warning,
              fmt::format("peers cannot map this NIC's GPU memory: {}", error.what()));
  }
}

void Exporter::add_region(const Offer& offer, ProtectionDomain domain) {
  Lock lock(mutex_);
  regions_[offer.key] = {offer, domain};
  const std::uint64_t before = serial_;
  for (Client& client : clients_) offer_what_is_new(client);
  await_set_up(lock, before);
}

void Exporter::add_queue(const nic::PathQueue& queue, ProtectionDomain domain) {
  const Address address = queue.address();
  Lock lock(mutex_);
  queues_[address.roce().queue_number] = {&queue, address.extension().token, domain};
  const std::uint64_t before = serial_;
  for (Client& client : clients_) offer_what_is_new(client);
  await_set_up(lock, before);
}

void Exporter::remove_queue(const nic::PathQueue& queue) {
  const std::uint32_t number = queue.address().roce().queue_number;
  Lock lock(mutex_);
  const std::uint64_t before = serial_;
  for (Client& client : clients_) {
    if (!client.greeting || client.greeting->queue != number) continue;
    dismiss(client);
    if (!client.keys.empty()) client.unanswered.insert(++serial_);
  }
  queues_.erase(number);
  await_set_up(lock, before);
}

void Exporter::remove_region(std::uint32_t key) {
  Lock lock(mutex_);
  regions_.erase(key);
  const std::uint64_t before = serial_;
  for (Client& client : clients_) {
    if (client.keys.erase(key) != 0) notify(client, Notice::Kind::withdrawal, {.key = key});
  }
  const auto owes = [before, last = serial_](const Client& client) {
    return has_any_in(client.unanswered, before, last);
  };
  if (answered_.wait_for(lock, settings_.timeout,
                         [&] { return std::ranges::none_of(clients_, owes); })) {
    return;
  }
  for (Client& client : clients_) {
    if (!owes(client)) continue;
    dismiss(client);
    client.keys.clear();  // So that it holds up no other region.
  }
  base::log(settings_.log, LogLevel::warning,
            "a peer did not give up its mapping of a region in time, so its kernels may still "
            "reach that memory; is its process stopped, or its GPU stalled?");
}

void Exporter::await_set_up(Lock& lock, std::uint64_t after) {
  const auto owes = [after, last = serial_](const Client& client) {
    return !client.late && has_any_in(client.unanswered, after, last);
  };
  answered_.wait_for(lock, kSetUpPatience, [&] { return std::ranges::none_of(clients_, owes); });
  for (Client& client : clients_) client.late = client.late || owes(client);
}

const Exporter::OwnQueue* Exporter::queue_of(const Client& client) const {
  if (!client.greeting || client.dismissed) return nullptr;
  const auto found = queues_.find(client.greeting->queue);
  const bool proven = found != queues_.end() && found->second.token == client.greeting->token;
  return proven ? &found->second : nullptr;
}

void Exporter::offer_what_is_new(Client& client) {
  const OwnQueue* own = queue_of(client);
  if (own == nullptr || own->queue->status() != Status::ok) return;
  for (const auto& [key, region] : regions_) {
    if (region.second == own->domain && client.keys.insert(key).second) {
      notify(client, Notice::Kind::offer, region.first);
    }
  }
}

void Exporter::notify(Client& client, Notice::Kind kind, const Offer& offer) {
  client.unanswered.insert(++serial_);
  if (!client.dismissed && !tell(client.socket.get(), Notice{kind, serial_, offer}))
    dismiss(client);
}

void Exporter::dismiss(Client& client) {
  ::shutdown(client.socket.get(), SHUT_WR);
  client.dismissed = true;
}

bool Exporter::serve(Client& client) {
  if (!client.greeting) {
    if (!hear(client.socket.get(), client.greeting.emplace())) return false;
    offer_what_is_new(client);
    notify(client, Notice::Kind::welcome, {});
    return true;
  }
  Answer answer;
  if (!hear(client.socket.get(), answer)) return false;
  client.unanswered.erase(answer.serial);
  client.late = client.late && !client.unanswered.empty();
  return true;
}

void Exporter::accept(int listener) {
  base::FileDescriptor socket(::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!socket) {
    std::this_thread::sleep_for(kStatusPeriod);  // Out of descriptors, it would spin.
  } else if (clients_.size() < kMostClients && base::peer_of_same_user(socket)) {
    clients_.emplace_back(std::move(socket));
  }
}

void Exporter::run(int listener, const Poller& poller) {
  std::vector<pollfd> sockets;
  for (Lock lock(mutex_); !stopping_;) {
    sockets.assign({{listener, POLLIN, 0}});
    for (const Client& client : clients_) sockets.push_back({client.socket.get(), POLLIN, 0});
    lock.unlock();
    poller.sleep(sockets, sockets.size() > 1);
    lock.lock();
    auto socket = sockets.begin();
    for (auto client = clients_.begin(); client != clients_.end();) {
      const OwnQueue* own = queue_of(*client);
      if (own != nullptr && own->queue->status() != Status::ok) dismiss(*client);
      const bool stays = (++socket)->revents == 0 || serve(*client);
      client = stays ? std::next(client) : clients_.erase(client);
    }
    answered_.notify_all();
    if (sockets.front().revents != 0) accept(listener);
  }
}

}  // namespace wv::local
