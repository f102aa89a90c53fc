#include "world/connector.hpp"

#include <algorithm>
#include <exception>

#include "base/fail.hpp"
#include "base/interruptible.hpp"
#include "base/text.hpp"
#include "world/sockets.hpp"

namespace wv::world {
namespace {

/// A probe mostly sleeps, and a blocked path holds one for the whole `connect_timeout`.
constexpr std::size_t kProbesAtOnce = 16;
constexpr std::size_t kMaxOfferedName = 256;

Terms terms_of(const QueueOptions& options) {
  return {.depth = options.depth,
          .receive_depth = options.receive_depth,
          .timeout_ns = options.timeout.nanoseconds_or(Terms::kDefaultTimeout),
          .peer_timeout_ns = options.peer_timeout.nanoseconds_or(Terms::kDefaultTimeout),
          .own_domain = options.domain != ProtectionDomain()};
}

Timeout timeout_of(std::uint64_t nanoseconds) {
  return nanoseconds == Terms::kDefaultTimeout ? Timeout() : Timeout(Duration(nanoseconds));
}

QueueOptions options_of(const Offer& offer) {
  return {.depth = offer.terms.depth,
          .receive_depth = offer.terms.receive_depth,
          .timeout = timeout_of(offer.terms.timeout_ns),
          .peer_timeout = timeout_of(offer.terms.peer_timeout_ns),
          .name = offer.name};
}

const char* first_difference(const Terms& one, const Terms& other) {
  if (one.depth != other.depth) return "depth";
  if (one.receive_depth != other.receive_depth) return "receive_depth";
  if (one.timeout_ns != other.timeout_ns) return "timeout";
  return one.peer_timeout_ns != other.peer_timeout_ns ? "peer_timeout" : "domain";
}

}  // namespace

Connector::Connector(Nic& nic, Uplink& uplink, std::uint32_t rank, std::uint32_t size)
    : nic_(nic), uplink_(uplink), rank_(rank), calls_(size), gone_(size), workers_(kProbesAtOnce) {}

Connector::~Connector() {
  std::unique_lock lock(mutex_);
  closing_ = true;
  base::wait_until(changed_, lock, kNever, [this] { return probes_ == 0; });
  hurried_.store(true);
}

std::vector<Queue> Connector::connect(std::span<const std::uint32_t> peers,
                                      const QueueOptions& options, Duration timeout) {
  std::vector<EndPointer> ends;
  ends.reserve(peers.size());
  std::unique_lock lock(mutex_);
  for (const std::uint32_t peer : peers) ends.push_back(ask(peer, options));

  const auto failed = [](const EndPointer& end) { return !end->error.empty(); };
  const auto ready = [](const EndPointer& end) { return end->ready(); };
  const base::Waited waited = base::wait_until(changed_, lock, now() + timeout, [&] {
    return std::ranges::any_of(ends, failed) || std::ranges::all_of(ends, ready);
  });
  if (waited == base::Waited::interrupted) {
    fail(**std::ranges::find_if_not(ends, ready), "the call was interrupted");
  } else if (waited == base::Waited::late) {
    End& late = **std::ranges::find_if_not(ends, ready);
    fail(late, fmt::format("rank {} did not answer within {}. Check that it runs and, for a queue "
                           "in a protection domain, that it calls connect too.",
                           late.peer, base::format_duration(timeout)));
  }

  for (const EndPointer& end : ends) ends_.erase({end->peer, end->index});
  if (const auto first = std::ranges::find_if(ends, failed); first != ends.end()) {
    const std::string error = (*first)->error;
    // The other queues go too. Their peers are told, or they would blame the network.
    for (const EndPointer& end : ends) {
      if (!failed(end)) uplink_.send(Outcome{end->peer, end->index, error});
      end->error = error;
    }
    throw Error(error);
  }
  std::vector<Queue> queues;
  queues.reserve(ends.size());
  for (const EndPointer& end : ends) queues.push_back(std::move(end->queue));
  return queues;
}

void Connector::on_offer(Offer offer) {
  const std::scoped_lock lock(mutex_);
  const EndPointer end = find(offer.peer, offer.index);
  if (!end || end->offer) return;
  if (!offer.terms.own_domain) make_queue(*end, options_of(offer));
  end->offer = std::move(offer);
  advance(end);
}

void Connector::on_outcome(const Outcome& outcome) {
  const std::scoped_lock lock(mutex_);
  const EndPointer end = find(outcome.peer, outcome.index);
  if (!end || !end->error.empty()) return;
  end->error = outcome.error;
  end->connected_there = outcome.error.empty();
  changed_.notify_all();
}

void Connector::on_gone(std::uint32_t peer, const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  if (peer >= gone_.size() || !gone_[peer].empty()) return;
  gone_[peer] = reason;
  for (auto at = ends_.lower_bound({peer, 0}); at != ends_.end() && at->first.first == peer; ++at) {
    if (!at->second->ready()) abandon(*at->second, reason);
  }
  changed_.notify_all();
}

void Connector::on_closed(const std::string& reason) {
  for (std::uint32_t peer = 0; peer < gone_.size(); ++peer) on_gone(peer, reason);
}

/// Null for a connection that the application here has already been given, or been refused.
Connector::EndPointer Connector::find(std::uint32_t peer, std::uint64_t index) {
  if (const auto at = ends_.find({peer, index}); at != ends_.end()) return at->second;
  if (peer >= calls_.size() || index < calls_[peer]) return nullptr;
  auto end = std::make_shared<End>(End{.peer = peer, .index = index});
  if (!gone_[peer].empty()) abandon(*end, gone_[peer]);
  ends_[{peer, index}] = end;
  return end;
}

Connector::EndPointer Connector::ask(std::uint32_t peer, const QueueOptions& options) {
  EndPointer end = find(peer, calls_[peer]);
  ++calls_[peer];
  end->asked = terms_of(options);
  make_queue(*end, options);
  advance(end);
  return end;
}

void Connector::make_queue(End& end, QueueOptions options) {
  if (end.made || !end.error.empty()) return;
  const std::string offered_name = options.name.substr(0, kMaxOfferedName);
  if (options.name.empty()) options.name = fmt::format("to rank {}", end.peer);
  try {
    end.queue = nic_.create_queue(options);
    end.made = true;
    uplink_.send(Offer{end.peer, end.index, terms_of(options), offered_name,
                       end.queue.address().to_string()});
  } catch (const std::exception& error) {
    fail(end, error.what());
  }
}

void Connector::advance(const EndPointer& end) {
  if (!end->error.empty() || !end->made || !end->offer) return;
  const Offer& offer = *end->offer;
  if (const Terms asked = end->asked.value_or(offer.terms); asked != offer.terms) {
    fail(*end, fmt::format("their calls to connect differ in QueueOptions::{}. Give both the same.",
                           first_difference(asked, offer.terms)));
    return;
  }
  if (std::exchange(end->connecting, true)) return;
  try {
    workers_.submit([this, end, address = offer.address] { probe(*end, address); });
  } catch (const std::exception& error) {
    fail(*end, fmt::format("no thread could be started: {}. Raise `ulimit -u`.", error.what()));
  }
}

void Connector::fail(End& end, const std::string& why) {
  if (!end.error.empty()) return;
  abandon(end, why);
  uplink_.send(Outcome{end.peer, end.index, end.error});
  changed_.notify_all();
}

void Connector::abandon(End& end, const std::string& why) const {
  if (!end.error.empty()) return;
  end.error = fmt::format("rank {} cannot connect to rank {}: {}", rank_, end.peer, why);
}

void Connector::probe(End& end, const std::string& address) {
  std::unique_lock lock(mutex_);
  if (!end.error.empty() || closing_) return;
  ++probes_;
  lock.unlock();
  std::string trouble;
  try {
    const Interruption hurry(
        [](void* self) noexcept { return static_cast<Connector*>(self)->hurried_.load(); }, this);
    end.queue.connect(Address::parse(address));
  } catch (const std::exception& error) {
    trouble = error.what();
  }
  lock.lock();
  --probes_;
  end.connected_here = trouble.empty();
  if (!end.connected_here) fail(end, trouble);
  if (end.error.empty()) uplink_.send(Outcome{end.peer, end.index, ""});
  changed_.notify_all();
}

}  // namespace wv::world
