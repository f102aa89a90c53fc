#include "verbs/completions.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>

#include "nic/lane.hpp"
#include "verbs/connection.hpp"

namespace wv::verbs {
namespace {

constexpr std::uint32_t kSeats = 8;
constexpr int kCompletionsPerPoll = 32;

}  // namespace

Completions::Seat::Seat(Completions& owner, Connection& connection)
    : owner_(owner), shared_(owner.find_room()), connection_(&connection) {
  owner.connections_.push_back(connection_);
  ++shared_.users;
}

Completions::Seat::~Seat() {
  --shared_.users;
  std::erase(owner_.connections_, connection_);
}

Completions::Completions(const Device& device, const Regions& regions)
    : device_(device),
      regions_(regions),
      events_(device.own(device.library().create_comp_channel(device.context()),
                         device.library().destroy_comp_channel, "make a completion channel")) {
  ::fcntl(events_->fd, F_SETFL, ::fcntl(events_->fd, F_GETFL) | O_NONBLOCK);
}

Completions::Shared& Completions::find_room() {
  // One more seat is kept for what a closed connection leaves behind.
  const std::uint32_t most = device_.limits().max_cqe / Connection::kCompletions;
  const std::uint32_t seats = std::clamp(most, 2U, kSeats + 1) - 1;
  for (Shared& shared : queues_) {
    if (shared.users < seats) return shared;
  }
  const Library& library = device_.library();
  const auto size = static_cast<int>((seats + 1) * Connection::kCompletions);
  queues_.push_back(
      {device_.own(library.create_cq(device_.context(), size, nullptr, events_.get(), 0),
                   library.destroy_cq, "make a completion queue")});
  return queues_.back();
}

bool Completions::poll(nic::Lane& lane, Time now) {
  bool any = false;
  std::array<ibv_wc, kCompletionsPerPoll> found;
  for (const Shared& shared : queues_) {
    const int count = std::max(ibv_poll_cq(shared.queue.get(), found.size(), found.data()), 0);
    for (const ibv_wc& completion : std::span(found).first(count)) {
      any = true;
      // NOLINTNEXTLINE(*-static-cast-downcast): such a lane has no other endpoints.
      auto* connection = static_cast<Connection*>(lane.find(connection_of(completion.wr_id)));
      if (connection == nullptr) continue;
      connection->on_completion(completion, now);
      lane.activate(*connection);
    }
  }
  if (!regions_.reach_gpu()) return any;
  for (Connection* connection : connections_) {
    if (!connection->has_note()) continue;
    lane.activate(*connection);
    any = true;
  }
  return any;
}

void Completions::arm() {
  const Library& library = device_.library();
  ibv_cq* queue = nullptr;
  for (void* unused = nullptr; library.get_cq_event(events_.get(), &queue, &unused) == 0;) {
    library.ack_cq_events(queue, 1);
    for (Shared& shared : queues_) shared.armed &= shared.queue.get() != queue;
  }
  for (Shared& shared : queues_) {
    if (!shared.armed) shared.armed = ibv_req_notify_cq(shared.queue.get(), 0) == 0;
  }
}

}  // namespace wv::verbs
