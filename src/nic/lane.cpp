#include "nic/lane.hpp"

#include <algorithm>
#include <utility>

#include "nic/counter_names.hpp"

namespace wv::nic {
namespace {

using namespace std::chrono_literals;

/// A waiting kernel takes a job in a few microseconds. One that is older has no such kernel.
constexpr Duration kMoverGrace = 50us;
constexpr Duration kKernelCheckPeriod = 10ms;
constexpr Duration kTurnPatience = 200ms;
/// These bound one poll, so that receiving and sending take turns.
constexpr std::size_t kPacketsPerPoll = 60;
constexpr std::uint32_t kSlotsPerPoll = detail::kSlots / Lane::kPollsToEmptyRing;

}  // namespace

Lane::Lane(const Settings& settings, const memory::RegionTable& regions, Medium medium)
    : settings_(settings), regions_(regions), buffer_(link::kReceiveSize) {
  if (auto* feed = std::get_if<std::unique_ptr<Feed>>(&medium)) {
    feed_ = std::move(*feed);
  } else {
    rails_ = std::get<std::unique_ptr<link::RailLinks>>(std::move(medium));
    link_ = &(*rails_)[0];
  }
}

void Lane::add(std::unique_ptr<Endpoint> endpoint) {
  // So that the data path never allocates.
  if (active_.capacity() <= endpoints_.size()) active_.reserve(2 * endpoints_.size() + 1);
  const std::uint32_t number = endpoint->number();
  endpoints_.emplace(number, std::move(endpoint));
}

Connection* Lane::add(const Identity& identity, const QueueOptions& options) {
  if (endpoints_.contains(identity.number)) return nullptr;
  auto connection = std::make_unique<Connection>(resources(), identity, options);
  Connection* added = connection.get();
  add(std::move(connection));
  return added;
}

void Lane::remove(Endpoint& endpoint) {
  answer_rings();
  endpoint.fail(Status::closed);
  endpoint.report();
  if (const KernelSource* kernel = endpoint.kernel()) {
    kernel->cancel_results(jobs_);
    slots_.forget(*kernel);
    std::erase(with_kernels_, &endpoint);
  }
  std::erase(with_deferral_, &endpoint);
  std::erase(active_, &endpoint);
  last_found_ = nullptr;
  endpoints_.erase(endpoint.number());
}

void Lane::arm() {
  if (feed_) feed_->arm();
  local_.arm();
  next_socket_look_ = {};
}

void Lane::attach(const GpuLane& gpu) {
  slots_.attach(gpu.host);
  jobs_.attach(gpu.host, gpu.jobs_posted);
  first_job_ = jobs_.last_posted();
  mover_ = gpu.mover;
}

void Lane::attach(QueueEnd& connection, const KernelPort& port) {
  connection.attach(port);
  with_kernels_.push_back(&connection);
  connection.report();
}

void Lane::allow_deferral(QueueEnd& connection) {
  with_deferral_.reserve(with_deferral_.size() + 1);
  if (connection.allow_deferral()) with_deferral_.push_back(&connection);
}

bool Lane::has_deferred_work() const {
  return std::ranges::any_of(with_deferral_, &DeferredSource::has_gates, &QueueEnd::deferred);
}

bool Lane::deferred_work_is_due() const {
  return std::ranges::any_of(with_deferral_, &DeferredSource::is_due, &QueueEnd::deferred);
}

void Lane::forget(const Tally& tally) {
  for (QueueEnd* connection : with_deferral_) {
    connection->deferred()->forget(tally);
    activate(*connection);
  }
}

bool Lane::fire_deferred(Time now) {
  bool fired = false;
  for (QueueEnd* connection : with_deferral_) {
    if (!connection->fire_deferred(now)) continue;
    activate(*connection);
    fired = true;
  }
  return fired;
}

void Lane::ring(Endpoint& endpoint) {
  if (endpoint.rung.exchange(true)) return;
  endpoint.next_rung = rung_.load(std::memory_order_relaxed);
  while (!rung_.compare_exchange_weak(endpoint.next_rung, &endpoint)) {
  }
}

bool Lane::answer_rings() {
  if (rung_.load(std::memory_order_relaxed) == nullptr) return false;
  for (Endpoint* next = rung_.exchange(nullptr); next != nullptr;) {
    Endpoint& endpoint = *std::exchange(next, next->next_rung);
    endpoint.rung.exchange(false);  // Acquires the posts that found it already rung.
    activate(endpoint);
  }
  return true;
}

Endpoint* Lane::find(std::uint32_t number) {
  if (last_found_ != nullptr && last_found_->number() == number) return last_found_;
  const auto found = endpoints_.find(number);
  return found == endpoints_.end() ? nullptr : last_found_ = found->second.get();
}

void Lane::activate(Endpoint& endpoint) {
  if (!std::exchange(endpoint.active, true)) active_.push_back(&endpoint);
}

void Lane::dispatch(std::span<const link::Arrival> arrivals, Time now) {
  for (const link::Arrival& arrival : arrivals) {
    Endpoint* endpoint = find(arrival.packet.headers.destination_queue);
    if (endpoint == nullptr) {
      (arrival.intact ? counters_.unknown_queue_packets : counters_.icrc_errors) +=
          arrival.packets();
      continue;
    }
    if (arrival.packets() == 1) {
      endpoint->receive(arrival, now);
    } else {
      for (std::uint32_t i = endpoint->receive_train(arrival, now); i < arrival.packets(); ++i) {
        endpoint->receive(arrival.alone(i), now);
      }
    }
    activate(*endpoint);
  }
}

bool Lane::receive(Time now) {
  // A packet after a silence is probably alone, and asking again would only delay its answer.
  // Otherwise, a poll visits every active queue, and so must take the answers to as many.
  const std::size_t most = receiving_ ? kPacketsPerPoll + 4 * (active_.size() / 2) : 1;
  receiving_ = false;
  for (std::uint32_t rail = 0; rail < rails_->size(); ++rail) {
    receiving_ |= receive((*rails_)[rail], most, now);
  }
  return receiving_;
}

bool Lane::receive(link::UdpLink& link, std::size_t most, Time now) {
  std::size_t packets = 0;
  while (packets < most) {
    const std::span<std::byte> pinned = jobs_.receive_space(link::kReceiveSize);
    const link::UdpLink::Received received = link.receive(pinned.empty() ? buffer_ : pinned);
    if (received.bytes == 0) break;
    if (!pinned.empty()) {
      jobs_.received(received.bytes);
      // A short write with its signal makes three.
      jobs_.expect(static_cast<std::uint32_t>(received.arrivals.size()) + 2);
    }
    jobs_.hold_next();
    dispatch(received.arrivals, now);
    jobs_.announce();
    packets += received.packets;
  }
  return packets != 0;
}

bool Lane::receive_multicast(Time now) {
  std::size_t calls = 0;
  for (; calls < kPacketsPerPoll; ++calls) {
    const link::UdpLink::Received received = link_->receive_multicast(buffer_);
    if (received.bytes == 0) break;
    dispatch(received.arrivals, now);
  }
  return calls != 0;
}

void Lane::receive_returned(const link::Route& route, Time now) {
  for (std::size_t i = 0; i < kPacketsPerPoll; ++i) {
    const link::UdpLink::Received received = link_->receive_returned(route, buffer_);
    if (received.bytes == 0) return;
    dispatch(received.arrivals, now);
  }
}

bool Lane::take_slots(Time now) {
  if (!slots_.attached() || !slots_.ready()) return false;
  std::uint32_t total = 0;
  for (std::size_t count = taken_.size(); count == taken_.size() && total < kSlotsPerPoll;) {
    // Several at a time, so that a descriptor is not copied while it is still being written.
    for (count = 0; count < taken_.size() && slots_.take(taken_[count]);) ++count;
    for (const SlotRing::Slot& slot : std::span(taken_).first(count)) {
      Endpoint* endpoint = find(slot.descriptor.queue);
      if (endpoint == nullptr) continue;
      if (KernelSource* source = endpoint->accept(slot)) slots_.hold(slot, *source, now);
      activate(*endpoint);
    }
    total += count;
  }
  return total != 0;
}

void Lane::check_kernels(Time now) {
  if (now >= next_kernel_check_) {
    next_kernel_check_ = now + kKernelCheckPeriod;
    for (QueueEnd* connection : with_kernels_) {
      if (connection->check_kernels()) activate(*connection);
    }
  }
}

void Lane::watch_jobs(Time now) {
  if (jobs_.retired(watched_job_)) {
    watched_job_ = jobs_.last_posted();
    watched_since_ = now;
  } else if (now - watched_since_ >= kMoverGrace) {
    mover_->request();
  }
}

bool Lane::poll(Time now, std::uint32_t looks, bool stays) {
  const Turns::Turn turn(turns_, kNever);
  check_kernels(now);
  bool worked = false;
  for (looks = unconcluded_ ? 1 : looks; looks != 0 && !worked; --looks) {
    worked = link_ ? socket_is_due(now) && receive(now) : feed_->poll(*this, now);
    // A poll visits every active queue, so it must take the answers to as many.
    for (const auto& inlet : local_.inlets) worked |= receive(*inlet, active_.size() + 1, now);
    if (link_ && link_->has_groups()) [[unlikely]]
      worked |= receive_multicast(now);
    worked |= jobs_.collect();
    worked |= answer_rings();
    worked |= take_slots(now);
    if (!with_deferral_.empty()) [[unlikely]]
      worked |= fire_deferred(now);
  }
  return advance(now, stays) || worked;
}

bool Lane::transmit(Time now) {
  // An exit from a signal handler may have the turn on another lane.
  const Turns::Turn turn(turns_, now + kTurnPatience);
  if (!turn) return false;
  answer_rings();
  return advance(now, false);
}

void Lane::hire_courier(std::uint32_t most_busy) {
  if (rails_ && rails_->size() == 1) link_->hire_courier(most_busy);
}

bool Lane::advance(Time now, bool stays) {
  if (!stays) settle();
  if (unconcluded_ && link_->borrows_payloads()) return true;
  bool worked = unconcluded_ && conclude(now);
  if (link_) link_->lend(stays);
  auto first_unserved = active_.end();
  for (auto each = active_.begin(); each != active_.end(); ++each) {
    worked |= (*each)->advance(now);
    if (local_.found_full && first_unserved == active_.end()) first_unserved = each + 1;
  }
  // So that queues take turns at a full ring.
  std::rotate(active_.begin(), first_unserved, active_.end());
  local_.found_full = false;
  if (rails_) rails_->flush();
  if (link_) link_->lend(false);
  if (slots_.attached()) jobs_.announce();
  unconcluded_ = link_ && link_->borrows_payloads();
  return unconcluded_ || conclude(now) || worked;
}

/// Gives buffers back, so no batch may point into them.
bool Lane::conclude(Time now) {
  bool worked = false;
  jobs_.recycle();
  // After a wait for the courier an endpoint may have news that it has not yet advanced on.
  const bool late = std::exchange(unconcluded_, false);
  std::erase_if(active_, [&worked, late](Endpoint* endpoint) {
    worked |= endpoint->report();
    endpoint->active = late || !endpoint->idle();
    return !endpoint->active;
  });
  if (slots_.attached()) {
    jobs_.announce();
    slots_.release(now);
    watch_jobs(now);
  }
  return worked;
}

Time Lane::next_poll(Time now, Duration quiet) const {
  Time next = kNever;
  for (const Endpoint* endpoint : active_) next = std::min(next, endpoint->deadline());
  bool must_look = !with_kernels_.empty() || !jobs_.idle() || (feed_ && feed_->needs_polling());
  for (const QueueEnd* connection : with_deferral_) {
    next = std::min(next, connection->deferred_deadline());
    must_look = must_look || connection->deferred()->needs_polling();
  }
  if (must_look) {
    next = std::min(next, now + std::min(std::max<Duration>(quiet / 8, 20us), settings_.idle_poll));
  }
  return next;
}

bool Lane::waits_only_for_kernels() const {
  return active_.empty() && with_deferral_.empty() && jobs_.idle() && !slots_.holds_slots() &&
         !(feed_ && feed_->needs_polling());
}

bool Lane::kernels_stir(Time now) {
  const Turns::Turn turn(turns_, kNever);
  check_kernels(now);
  return !active_.empty() || (slots_.attached() && slots_.ready());
}

void Lane::abandon_jobs(std::uint64_t address, std::uint64_t size) {
  jobs_.cancel(address, size);
  for (const auto& [number, endpoint] : endpoints_) {
    if (!endpoint->may_have_jobs()) continue;
    endpoint->fail(Status::gpu_stalled);
    activate(*endpoint);
  }
}

std::uint64_t Lane::traffic() const {
  return link_ == nullptr ? 0 : link_->counters().packets_sent + link_->counters().packets_received;
}

NicCounters Lane::counters() const {
  NicCounters counters = counters_;
  for (std::uint32_t rail = 0; rails_ && rail < rails_->size(); ++rail) {
    add_to(counters, (*rails_)[rail].counters());
  }
  counters.gpu_jobs = jobs_.last_posted() - first_job_;
  return counters;
}

}  // namespace wv::nic
