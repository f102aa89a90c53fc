#include <algorithm>
#include <cerrno>
#include <deque>
#include <map>

#include "base/fail.hpp"
#include "base/interruptible.hpp"
#include "base/system.hpp"
#include "base/text.hpp"
#include "world/join.hpp"
#include "world/ranks_text.hpp"
#include "world/root_address.hpp"
#include "world/sockets.hpp"

namespace wv::world {
namespace {

/// Connections that may stay unidentified, besides one for each missing rank.
constexpr std::size_t kSpareGuests = 64;
/// For the NIC and the threads that come after joining.
constexpr std::size_t kSpareDescriptors = 64;

/// A name is no address to listen on: Debian resolves a host's own name to 127.0.1.1.
base::IpAddress listening_ip(const RootAddress& root) {
  std::vector<base::IpAddress> ips;
  bool all_known = true;
  for (const std::string& host : root.hosts) {
    const std::vector<base::IpAddress> found = resolve(host);
    all_known = all_known && !found.empty();
    ips.insert(ips.end(), found.begin(), found.end());
  }
  if (all_known && std::ranges::none_of(ips, is_this_host)) {
    base::fail(
        "the other ranks will look for rank 0 at {}, but it runs on another host. Set "
        "WARPVERBS_RENDEZVOUS on every rank to the host that runs rank 0.",
        root.to_string());
  }
  const std::string& host = root.hosts.front();
  const bool exact = base::IpAddress::parse(host) || base::to_lower(host) == "localhost";
  return root.hosts.size() == 1 && exact ? ips.front() : base::IpAddress();
}

base::FileDescriptor listen_at(const RootAddress& root, Time deadline) {
  const base::IpAddress ip = listening_ip(root);
  while (true) {
    int error = 0;
    for (const std::uint16_t port : root.ports) {
      Opened opened = listen_on({ip, port});
      if (opened.socket) return std::move(opened.socket);
      error = opened.error;
    }
    // Other jobs give their derived ports back as soon as their ranks have joined.
    if (error != EADDRINUSE || root.ports.size() == 1 || now() >= deadline) {
      base::fail(
          "rank 0 cannot listen at {}: {}. Check that only one process is rank 0, or give "
          "WARPVERBS_RENDEZVOUS a free port on every rank.",
          root.to_string(), base::error_text(error));
    }
    base::sleep_for(std::chrono::milliseconds(100));
  }
}

/// Turns connections into ranks.
class Reception {
 public:
  Reception(const WorldOptions& options, const std::string& machine)
      : options_(options),
        ranks_(static_cast<std::size_t>(options.size)),
        machines_(ranks_.size(), machine),
        missing_(ranks_.size() - 1) {}

  void admit_all() {
    const Time deadline = now() + options_.join_timeout;
    root_ = RootAddress::parse(options_.root, options_.job);
    make_room_for_descriptors(ranks_.size() + kSpareGuests + kSpareDescriptors);
    // Closed before any rank starts, so that this job's next world cannot call on this one.
    const base::FileDescriptor listener = listen_at(root_, deadline);
    root_.ports = {local_address(listener.get()).port};
    if (options_.on_listening) options_.on_listening(root_.ports.front());
    while (missing_ > 0) {
      serve(listener.get(), deadline);
      if (missing_ > 0 && now() >= deadline) give_up_after(options_.join_timeout);
    }
  }

  Joined start() {
    Start start{
        .world_id = std::uint64_t{base::unpredictable_u32()} << 32 | base::unpredictable_u32(),
        .root_ip = root_ip_};
    std::map<std::string_view, std::uint32_t> crowd;
    for (const std::string& machine : machines_) ++crowd[machine];
    for (std::size_t rank = 1; rank < ranks_.size(); ++rank) {
      start.local_ranks = crowd[machines_[rank]];
      ranks_[rank].send(start);
    }
    start.local_ranks = crowd[machines_[0]];
    auto [hub_end, own_end] = socket_pair();
    ranks_[0] = Channel(std::move(hub_end), kMaxFrame);
    return {start, root_ip_, Channel(std::move(own_end), kMaxFrame), std::move(ranks_)};
  }

 private:
  void serve(int listener, Time deadline) {
    std::vector<Channel*> channels;
    std::vector<pollfd> polled;
    for (Channel& guest : guests_) channels.push_back(&guest);
    for (Channel& rank : ranks_) {
      if (rank.is_open()) channels.push_back(&rank);
    }
    polled.reserve(channels.size() + 1);
    for (const Channel* channel : channels) polled.push_back(channel->interest());
    polled.push_back({.fd = listener, .events = POLLIN, .revents = 0});
    poll_until(polled, deadline);

    for (std::size_t i = 0; i < channels.size(); ++i) channels[i]->serve(polled[i]);
    for (std::size_t i = guests_.size(); i < channels.size(); ++i) hear_rank(*channels[i]);
    for (Channel& guest : guests_) hear_guest(guest);
    std::erase_if(guests_, [](const Channel& guest) { return !guest.is_open(); });
    if (polled.back().revents != 0) greet_guests(listener);
  }

  /// A few at a time, so that a flood of connections does not keep hellos from being read.
  void greet_guests(int listener) {
    for (std::size_t count = 0; count < kSpareGuests / 4; ++count) {
      Opened opened = accept_from(listener);
      if (opened.error == EMFILE || opened.error == ENFILE) {
        give_up("rank 0 ran out of open files while ranks joined. Raise `ulimit -n`.");
      }
      if (!opened.socket) return;
      guests_.emplace_back(std::move(opened.socket), kMaxStrangerFrame);
      guests_.back().send(Greeting{.job = options_.job});
      // A rank answers at once, so the oldest is a stranger. If not, it will call again.
      if (guests_.size() > missing_ + kSpareGuests) guests_.pop_front();
    }
  }

  void hear_guest(Channel& guest) {
    const std::optional<Message> message = guest.next();
    if (!message) return;
    const auto* hello = std::get_if<Hello>(&*message);
    if (hello == nullptr || hello->job != options_.job || hello->rank == 0 ||
        hello->rank >= hello->size) {
      guest.close();
      return;
    }
    if (hello->size != ranks_.size()) {
      give_up(fmt::format(
          "rank {} expects a world of {} ranks, but rank 0 expects {}. Give every rank the same "
          "WARPVERBS_WORLD_SIZE, and each job its own WARPVERBS_JOB.",
          hello->rank, hello->size, ranks_.size()));
    }
    if (ranks_[hello->rank].is_open()) {
      give_up(fmt::format(
          "two processes claim to be rank {}. Give each its own WARPVERBS_RANK, and each job its "
          "own WARPVERBS_JOB.",
          hello->rank));
    }
    note_route(guest);
    guest.trust();
    guest.send(Welcome());
    machines_[hello->rank] = hello->machine;
    ranks_[hello->rank] = std::exchange(guest, Channel());
    --missing_;
  }

  void note_route(const Channel& guest) {
    if (!root_ip_.empty()) return;
    const std::optional<base::SocketAddress> peer = peer_address(guest.descriptor());
    if (!peer || is_this_host(peer->ip)) return;
    root_ip_ = local_address(guest.descriptor()).ip.to_string();
  }

  void hear_rank(Channel& rank) {
    const std::optional<Message> message = rank.next();
    if (const auto* overdue = message ? std::get_if<Overdue>(&*message) : nullptr) {
      give_up_after(Duration(overdue->waited_ns));
    }
    if (message || !rank.is_open()) {
      give_up(fmt::format("rank {} died while the others were joining. Look at its output.",
                          &rank - ranks_.data()));
    }
  }

  [[noreturn]] void give_up_after(Duration waited) {
    std::vector<std::uint32_t> missing;
    for (std::uint32_t rank = 1; rank < ranks_.size(); ++rank) {
      if (!ranks_[rank].is_open()) missing.push_back(rank);
    }
    give_up(fmt::format(
        "{} of {} did not join within {}. Check that every rank started, has the same "
        "WARPVERBS_JOB, and can reach rank 0 at {} through any firewall; or raise "
        "WARPVERBS_JOIN_TIMEOUT.",
        name_ranks(missing), ranks_.size(), base::format_duration(waited), root_.to_string()));
  }

  [[noreturn]] void give_up(const std::string& why) {
    const Channel::Frame failure = Channel::frame_of(Failure{why});
    for (Channel& rank : ranks_) rank.send(failure);
    for (Channel& guest : guests_) guest.send(failure);
    throw Error(why);
  }

  const WorldOptions& options_;
  RootAddress root_;
  std::deque<Channel> guests_;  ///< Oldest first.
  std::vector<Channel> ranks_;
  std::vector<std::string> machines_;
  std::size_t missing_;
  std::string root_ip_;
};

}  // namespace

Joined join_as_root(const WorldOptions& options, const std::string& machine) {
  Reception reception(options, machine);
  if (options.size > 1) reception.admit_all();
  return reception.start();
}

}  // namespace wv::world
