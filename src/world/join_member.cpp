#include <algorithm>
#include <cerrno>

#include "base/fail.hpp"
#include "base/interruptible.hpp"
#include "base/text.hpp"
#include "world/join.hpp"
#include "world/root_address.hpp"
#include "world/sockets.hpp"

namespace wv::world {
namespace {

using namespace std::chrono_literals;

/// How long one call may go without a greeting. TCP alone would back off for minutes.
constexpr Duration kAttemptTime = 5s;
constexpr Duration kLongestPause = 500ms;

/// One address and port that rank 0 may be at.
struct Candidate {
  base::SocketAddress address;
  Time due;  ///< When to call again or, during a call, to give it up.
  Duration pause = 5ms;
  Channel channel{};
  bool connected = false;
};

/// Calls every candidate at once, again and again, so that a silent one delays no other.
class Search {
 public:
  Search(const WorldOptions& options, Time deadline)
      : options_(options),
        root_(RootAddress::parse(options.root, options.job)),
        deadline_(deadline) {
    if (root_.ports.front() == 0) {
      base::fail("only rank 0 may be given port 0. Give rank {} the port that rank 0 listens on.",
                 options.rank);
    }
  }

  /// A channel on which this job's rank 0 has sent its greeting.
  Channel find_root() {
    list_candidates();
    while (true) {
      if (now() >= deadline_) give_up();
      const std::vector<Candidate*> calls = poll_calls();
      for (Candidate* call : calls) {
        if (is_greeted(*call)) return std::move(call->channel);
      }
    }
  }

 private:
  void list_candidates() {
    std::vector<base::IpAddress> ips;
    // A container's name often appears in DNS some time after its peers have started.
    while ((ips = resolve_hosts()).empty()) {
      finding_ = "the name is unknown";
      if (now() >= deadline_) give_up();
      base::sleep_for(kLongestPause);
    }
    for (const std::uint16_t port : root_.ports) {
      // The likeliest get a head start, so that the others are seldom called at all.
      Time due = now() + (port == root_.ports.front() ? 0ms : 250ms);
      for (const base::IpAddress& ip : ips) {
        candidates_.push_back({.address = {ip, port}, .due = due});
        due += 50ms;
      }
    }
  }

  std::vector<base::IpAddress> resolve_hosts() const {
    std::vector<base::IpAddress> ips;
    for (const std::string& host : root_.hosts) {
      for (const base::IpAddress& ip : resolve(host)) {
        if (ips.size() < kMaxRootHosts && std::ranges::count(ips, ip) == 0) ips.push_back(ip);
      }
    }
    return ips;
  }

  /// Starts the calls that are due, waits, and returns those that may have heard something.
  std::vector<Candidate*> poll_calls() {
    std::vector<Candidate*> calls;
    std::vector<pollfd> polled;
    Time wake = deadline_;
    for (Candidate& candidate : candidates_) {
      if (now() >= candidate.due) call(candidate);
      wake = std::min(wake, candidate.due);
      if (!candidate.channel.is_open()) continue;
      calls.push_back(&candidate);
      polled.push_back(candidate.channel.interest());
      if (!candidate.connected) polled.back().events = POLLOUT;
    }
    poll_until(polled, wake);

    for (std::size_t i = 0; i < calls.size(); ++i) {
      Candidate& candidate = *calls[i];
      if (polled[i].revents == 0) continue;
      if (candidate.connected) {
        candidate.channel.serve(polled[i]);
      } else if (const int error = connect_error(polled[i].fd); error != 0) {
        hang_up(candidate, base::error_text(error));
      } else {
        candidate.connected = true;
      }
    }
    std::erase_if(calls, [](const Candidate* candidate) { return !candidate->connected; });
    return calls;
  }

  void call(Candidate& candidate) {
    if (candidate.channel.is_open()) hang_up(candidate, kNoAnswer);
    Opened opened = start_connecting(candidate.address);
    if (!opened.socket) {
      hang_up(candidate, base::error_text(opened.error));
      return;
    }
    candidate.channel = Channel(std::move(opened.socket), kMaxStrangerFrame);
    candidate.due = now() + kAttemptTime;
  }

  bool is_greeted(Candidate& candidate) {
    const std::optional<Message> message = candidate.channel.next();
    if (!message && candidate.channel.is_open()) return false;
    const auto* greeting = message ? std::get_if<Greeting>(&*message) : nullptr;
    if (greeting == nullptr || greeting->magic != kMagic) {
      hang_up(candidate, "something other than warpverbs answers there");
      return false;
    }
    if (greeting->job != options_.job) {
      if (candidates_.size() == 1) turned_away(*greeting);
      hang_up(candidate, fmt::format("job {} answers there", base::quote(greeting->job)));
      return false;
    }
    if (greeting->version != kProtocolVersion) {
      base::fail(
          "rank 0 speaks version {} of the bootstrap and rank {} version {}. Use one release of "
          "warpverbs on every host.",
          greeting->version, options_.rank, kProtocolVersion);
    }
    return true;
  }

  void hang_up(Candidate& candidate, std::string why) {
    if (&candidate == &candidates_.front()) finding_ = std::move(why);
    candidate.channel.close();
    candidate.connected = false;
    candidate.due = now() + candidate.pause;
    candidate.pause = std::min(2 * candidate.pause, kLongestPause);
  }

  [[noreturn]] void turned_away(const Greeting& greeting) const {
    base::fail(
        "rank {} of job {} was turned away: {} belongs to job {}. Give the ranks of one job the "
        "same WARPVERBS_JOB, and each job its own port in WARPVERBS_RENDEZVOUS.",
        options_.rank, base::quote(options_.job), root_.to_string(), base::quote(greeting.job));
  }

  [[noreturn]] void give_up() const {
    base::fail(
        "rank {} did not find rank 0 at {} within {}: {}. Check that rank 0 runs there (or else "
        "set "
        "WARPVERBS_RENDEZVOUS), that no firewall blocks the port, and that no other process joined "
        "as "
        "rank {}; or raise WARPVERBS_JOIN_TIMEOUT.",
        options_.rank, root_.to_string(), base::format_duration(options_.join_timeout), finding_,
        options_.rank);
  }

  static constexpr const char* kNoAnswer = "no answer";

  const WorldOptions& options_;
  RootAddress root_;
  Time deadline_;
  std::vector<Candidate> candidates_;
  std::string finding_ = kNoAnswer;  ///< What the likeliest candidate last did.
};

/// Empty if rank 0 hung up before it read the hello, as it does when crowded.
std::optional<Start> await_start(Channel& channel, const WorldOptions& options, Time deadline) {
  bool welcome = false;
  bool overdue = false;
  while (true) {
    while (std::optional<Message> message = channel.next()) {
      if (const auto* failure = std::get_if<Failure>(&*message)) throw Error(failure->text);
      if (auto* start = std::get_if<Start>(&*message)) return std::move(*start);
      welcome = welcome || std::holds_alternative<Welcome>(*message);
    }
    if (!channel.is_open() && !welcome) return std::nullopt;
    if (!channel.is_open() || (overdue && now() >= deadline)) {
      base::fail("rank 0 died or stopped while the others were joining. Look at its output.");
    }
    if (now() >= deadline) {
      channel.send(Overdue{static_cast<std::uint64_t>(options.join_timeout.count())});
      overdue = true;
      deadline = now() + kOverdueGrace;
    }
    pollfd polled = channel.interest();
    poll_until({&polled, 1}, deadline);
    channel.serve(polled);
  }
}

/// Ranks may have reached rank 0 over different networks, or over loopback. Each takes its route
/// to the one address that rank 0 announces, so that all the NICs are on one network.
std::string choose_nic_address(const Start& start, const base::IpAddress& called_from) {
  const std::optional<base::IpAddress> root = base::IpAddress::parse(start.root_ip);
  return root ? source_address_for(*root).value_or(called_from).to_string() : "";
}

}  // namespace

Joined join_as_member(const WorldOptions& options, const std::string& machine) {
  const Time deadline = now() + options.join_timeout;
  while (true) {
    Channel channel = Search(options, deadline).find_root();
    const base::IpAddress called_from = local_address(channel.descriptor()).ip;
    channel.trust();
    channel.send(Hello{options.job, static_cast<std::uint32_t>(options.rank),
                       static_cast<std::uint32_t>(options.size), machine});
    if (const std::optional<Start> start = await_start(channel, options, deadline)) {
      return {*start, choose_nic_address(*start, called_from), std::move(channel)};
    }
    base::sleep_for(50ms);
  }
}

}  // namespace wv::world
