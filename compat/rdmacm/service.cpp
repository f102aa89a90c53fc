#include "rdmacm/service.hpp"

#include <poll.h>
#include <sys/timerfd.h>

#include <array>
#include <chrono>
#include <thread>

#include "base/log.hpp"
#include "base/system.hpp"
#include "base/thread.hpp"

namespace wv::rdmacm {
namespace {

// A process's last datagrams may still be on their way when its death is seen.
constexpr Duration kLastWords = std::chrono::milliseconds(500);

std::atomic<Service*> current = nullptr;

// The shortest timeout whose tries last as long as the setting asks.
cm::Timing timing_for(Duration patience) {
  cm::Timing timing{.response_timeout = 12};
  while (timing.response_timeout < 31 &&
         cm::timeout_of(timing.response_timeout) * (timing.retries + 1) < patience) {
    ++timing.response_timeout;
  }
  return timing;
}

}  // namespace

Time now() { return std::chrono::steady_clock::now(); }

Service& Service::get() {
  if (current == nullptr) current = new Service();
  return *current;
}

Service* Service::existing() { return current; }

void Service::abandon() { current = nullptr; }

void Service::leave() {
  Service* service = current;
  if (service == nullptr || !service->started_) return;
  service->leaving_ = true;
  const Time limit = now() + std::chrono::seconds(1);
  // Again and again, since another thread's `flush` may put the timer back.
  const itimerspec at_once{{}, {0, 1}};
  while (service->leaving_ && now() < limit &&
         ::timerfd_settime(service->timer_.get(), 0, &at_once, nullptr) == 0) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

Service::Service()
    : settings_(Settings::from_environment()),
      manager_(device_.guid,
               std::uint64_t{base::unpredictable_u32()} << 32 | base::unpredictable_u32(),
               timing_for(settings_.connect_timeout)),
      timer_(::timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC)) {
  require(static_cast<bool>(timer_), errno);
}

void Service::warn(std::string_view message) const {
  base::log(settings_.log, LogLevel::warning, message);
}

void Service::start() {
  if (started_) return;
  if (!port_) port_.emplace();
  directory_.announce(port_->self(), device_.mtu);
  base::start_thread("wv-cm", [this] { run(); }).detach();
  started_ = true;
}

void Service::open(Id& id, const cm::Body& body, bool on_this_host) {
  start();
  const cm::Peer peer{id.remote.ip, on_this_host ? 0U : 1U};
  id.connection = manager_.open(peer, body, now());
  require(id.connection != 0, ENOMEM);
  ids_[id.connection] = &id;
  if (on_this_host) unlocated_[id.connection] = {destination_of(id, id.remote), now() + kGrace};
}

void Service::release(Id& id) {
  manager_.release(id.connection, now());
  ids_.erase(id.connection);
  unlocated_.erase(id.connection);
  id.connection = 0;
}

void Service::flush() {
  for (;;) {
    if (const auto outgoing = manager_.next_outgoing()) {
      transmit(*outgoing);
    } else if (const auto event = manager_.next_event()) {
      on_event(*event);
    } else {
      break;
    }
  }
  const Time deadline = std::min(manager_.deadline(), next_look_);
  if (std::exchange(timer_set_for_, deadline) == deadline) return;
  const auto when = timer_set_for_ == kNever ? 0 : timer_set_for_.time_since_epoch().count();
  const itimerspec setting{{}, {when / 1'000'000'000, when % 1'000'000'000}};
  ::timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

void Service::run() {
  std::array<pollfd, 3> waits = {{{port_->descriptor(), POLLIN, 0},
                                  {directory_.descriptor(), POLLIN, 0},
                                  {timer_.get(), POLLIN, 0}}};
  for (;;) {
    locked([this] { serve(); });
    if (leaving_) {
      locked([this] {
        for (auto& [handle, id] : handles().ids) release(*id);
      });
      leaving_ = false;
    }
    ::poll(waits.data(), waits.size(), -1);
    for (const pollfd& wait : waits) {
      if ((wait.revents & POLLNVAL) == 0) continue;
      return warn("the connection manager stops, since the program closed its descriptors");
    }
  }
}

void Service::serve() {
  std::uint64_t expirations = 0;
  if (::read(timer_.get(), &expirations, sizeof expirations) > 0) timer_set_for_ = kNever;
  port_->rearm();
  for (;;) {
    const auto arrival = port_->receive();
    // In between, so that a death is known before any word from the next process at that address.
    read_notes();
    if (!arrival) break;
    manager_.receive(arrival->peer, arrival->datagram, now());
    flush();
  }
  manager_.expire(now());
  if (next_look_ <= now()) look_again();
}

void Service::read_notes() {
  for (const Note& note : directory_.collect()) {
    if (note.kind == Note::Kind::death) {
      manager_.lose(note.peer, now() + kLastWords);
    } else if (note.kind == Note::Kind::request) {
      // The peer would not believe a reply from another address.
      if (note.destination.ip != device_.interface.ip) continue;
      manager_.receive(note.peer, note.datagram, now());
    } else {
      std::erase_if(unlocated_, [&](const auto& entry) {
        if (entry.second.destination != note.destination) return false;
        Id& id = *ids_.at(entry.first);
        set_path(id, note.peer.gid, std::min(id.path.mtu, static_cast<std::uint8_t>(note.mtu)));
        manager_.locate(entry.first, note.peer, id.path.mtu, now());
        guard(entry.first, note.peer);
        return true;
      });
    }
  }
}

void Service::transmit(const cm::Outgoing& outgoing) {
  if (outgoing.peer.queue_pair == 0) return search(outgoing.id);
  if (port_->send(outgoing.peer, outgoing.datagram) || !ids_.contains(outgoing.id)) return;
  // An established connection ends by its own timers, with the event that its owner expects.
  if (ids_.at(outgoing.id)->theirs) return;
  warn("the connection manager at " + device_.interface.ip.to_string() + " cannot reach " +
       outgoing.peer.gid.to_string() + ". Set WARPVERBS_ADDRESS alike at both ends.");
  abort(outgoing.id, RDMA_CM_EVENT_UNREACHABLE, -EHOSTUNREACH);
}

void Service::search(cm::Id connection) {
  const auto found = unlocated_.find(connection);
  if (found == unlocated_.end()) return;
  const auto [destination, until] = found->second;
  const bool exists = directory_.tell_listener(destination, {Note::Kind::question, 0, destination});
  if (now() < until) return look_again_soon();
  if (exists) return;  // It is slow to answer, and the manager's tries decide.
  // What the host would answer, if it had one manager for all its processes.
  if (ids_.at(connection)->is_datagram()) {
    abort(connection, RDMA_CM_EVENT_UNREACHABLE, static_cast<int>(cm::LookupStatus::unsupported));
  } else {
    abort(connection, RDMA_CM_EVENT_REJECTED, static_cast<int>(cm::Reason::invalid_service));
  }
}

void Service::look_again() {
  next_look_ = kNever;
  for (auto each = unlocated_.begin(); each != unlocated_.end();) search(each++->first);
  for (const auto& [event, until] : std::exchange(unclaimed_, {})) {
    if (manager_.awaits_answer(event.id)) {
      on_request(event, until);
    } else {
      manager_.forget(event.id);
    }
  }
}

void Service::look_again_soon() { next_look_ = std::min(next_look_, now() + kGrace / 50); }

void Service::abort(cm::Id connection, rdma_cm_event_type type, int status) {
  ids_.at(connection)->post(type, status);
  manager_.forget(connection);
  ids_.erase(connection);
  unlocated_.erase(connection);
}

// No kernel speaks for a process of ours that dies, so its peers must find that out themselves.
void Service::guard(cm::Id connection, const cm::Peer& peer) {
  manager_.keep_alive(connection, directory_.watch(peer) ? Duration() : settings_.peer_timeout);
}

}  // namespace wv::rdmacm
