#include "nic/connector.hpp"

#include <algorithm>
#include <string>
#include <utility>

#include "base/fail.hpp"
#include "base/interruptible.hpp"
#include "base/log.hpp"
#include "base/text.hpp"

namespace wv::nic {
namespace {

using namespace std::chrono_literals;

/// Random corruption can break the first few probes, so translation is not blamed before this.
constexpr Duration kLeastTimeToBlame = 500ms;

struct Probed {
  std::uint32_t mtu = 0;
  Duration round_trip{};
};

void require_unconnected(const Connection& connection) {
  const transport::QueuePair& queue_pair = connection.queue_pair();
  if (queue_pair.state() == transport::State::error) {
    base::fail("cannot connect a queue that has failed with {}; make a new one",
               to_string(queue_pair.failure()));
  }
  if (queue_pair.state() != transport::State::initialized) {
    base::fail("this queue is already connected to {}; make a new one", connection.info().peer);
  }
}

[[noreturn]] void explain(const Prober& prober, const link::Route& route, const Settings& settings,
                          int send_error) {
  const std::string peer = route.peer().to_string();
  if (prober.peer_is_taken()) {
    base::fail("the queue at {} is already connected to another; each queue has one peer", peer);
  }
  if (prober.path_rewrites_packets()) {
    base::fail(
        "cannot connect to {}: {}. Address translation (NAT) breaks RoCE's ICRC; use a routed "
        "network, or host networking in a container",
        peer, prober.damage());
  }
  const char* loopback = route.peer().ip.is_loopback()
                             ? ". For a peer on another host, set WARPVERBS_ADDRESS at both ends: "
                               "the default is loopback"
                             : "";
  const std::string refused =
      send_error == 0 ? "" : " (this host refused to send: " + base::error_text(send_error) + ")";
  base::fail(
      "no answer from {} in {}{}. Check that the peer is running and reachable and that its queue "
      "still exists, and open UDP ports {}-{} both ways in any firewall between the hosts{}",
      peer, base::format_duration(settings.connect_timeout), refused, settings.ports.first,
      settings.ports.last, loopback);
}

Probed probe(Progress& progress, Connection& connection, const link::Route& route) {
  const Settings& settings = progress.settings();
  Prober& prober = connection.prober();
  const Time start = now();
  Time sent = start;
  Time next_round = start;
  Duration interval = 2ms;
  Duration round_trip = settings.connect_timeout;
  std::uint32_t answers = 0;
  int send_error = 0;
  for (;;) {
    const Time time = now();
    {
      const Progress::Hold lane(progress);
      lane->receive_returned(route, time);
      const bool answered = std::exchange(answers, prober.answers()) != prober.answers();
      if (answered) round_trip = std::min(round_trip, time - sent);
      if (!prober.result() && (answered || time >= next_round)) {
        lane->link().take_send_error();
        prober.send_round();
        // A probe that is too long for the interface is expected to be refused.
        const int error = lane->link().take_send_error();
        if (error != 0 && error != EMSGSIZE) send_error = error;
        if (answered) sent = time;
        if (!answered)
          interval = std::min<Duration>(2 * interval, prober.heard_peer() ? 20ms : 100ms);
        next_round = time + interval;
      }
      if (const auto mtu = prober.result()) return {*mtu, answers == 0 ? Duration() : round_trip};
      if (prober.peer_is_taken() || time - start >= settings.connect_timeout ||
          (prober.path_rewrites_packets() && time - start >= kLeastTimeToBlame)) {
        explain(prober, route, settings, send_error);
      }
    }
    if (time - start >= 1ms) base::throw_if_interrupted();
    progress.news().sleep(std::clamp<Duration>((time - sent) / 4, 100us, 5ms),
                          [] { return false; });
  }
}

LocalChoice choose_local(const LocalService* local, Progress& progress, const link::Route& route,
                         const Address& peer) {
  if (local == nullptr) return {};
  const bool forced = progress.settings().path == wv::Path::local;
  try {
    return {local->reach(progress, route.peer(), peer),
            forced ? "it was asked for" : "the peer is on this host"};
  } catch (const Error& error) {
    if (forced) {
      base::fail("cannot take the local path to {}: {}. WARPVERBS_PATH=auto falls back to roce",
                 route.peer().to_string(), error.what());
    }
    return {nullptr, fmt::format("the local path is not taken: {}", error.what())};
  }
}

}  // namespace

void connect(Progress& progress, Connection& connection, const link::Interface& interface,
             const NicInfo& nic, const Address& peer, const LocalService* local) {
  const RoceEndpoint& endpoint = peer.roce();
  if (peer.is_verbs() || endpoint.lid != 0) {
    base::fail(
        "cannot connect to {}: it {} the verbs path, and this end is on the roce path. Set "
        "WARPVERBS_PATH alike at both ends",
        endpoint.ip, peer.is_verbs() ? "is on" : "needs");
  }
  const std::optional<base::IpAddress> ip = base::IpAddress::parse(endpoint.ip);
  if (!ip) base::fail("the peer's address {} is no IP address", base::quote(endpoint.ip));
  const std::uint32_t link_mtu = link::route_mtu(interface, *ip);
  const std::uint32_t ours = std::min(nic.mtu, link::largest_roce_mtu(link_mtu, ip->is_v4()));
  const std::uint32_t needed = peer.is_warpverbs() ? wire::kMinMtu : endpoint.mtu;
  if (ours < needed) {
    base::fail(
        "cannot connect to {} with an MTU of {}: this end allows {}. Use a smaller one at both "
        "ends, or raise the MTU of {} and its route from {} to {} or more",
        endpoint.ip, needed, ours, interface.name, link_mtu,
        link::link_mtu_needed(needed, ip->is_v4()));
  }

  Probed path{std::min(ours, endpoint.mtu), {}};
  link::Route route;
  {
    const Progress::Hold lane(progress);
    require_unconnected(connection);
    route = lane->link().open_route({*ip, endpoint.port}, endpoint.queue_number);
    connection.prober().begin(route, peer, path.mtu);
  }
  LocalChoice choice = choose_local(local, progress, route, peer);
  const wv::Path taken = choice.outlet ? wv::Path::local : wv::Path::roce;
  // On the local path too, so that the ends understand each other even if only one has a ring.
  if (peer.is_warpverbs()) path = probe(progress, connection, route);
  {
    const Progress::Hold lane(progress);
    require_unconnected(connection);
    const Abilities& shared = connection.prober().shared();
    Way way{{route}, 0, path.mtu, path.round_trip, shared.selective, std::move(choice)};
    for (std::uint32_t rail = 1; rail < shared.rails && taken == wv::Path::roce; ++rail) {
      way.routes.push_back(
          lane->rails()[rail].open_route(shared.addresses.at(rail), endpoint.queue_number));
    }
    if (nic.nearest_rail < way.routes.size()) way.first_rail = nic.nearest_rail;
    connection.establish(peer, std::move(way));
  }
  base::log(progress.settings().log, LogLevel::info,
            fmt::format("queue {:#x} connected to {:#x} at {} with an MTU of {}, on the {} path",
                        connection.identity().number, endpoint.queue_number,
                        route.peer().to_string(), path.mtu, to_string(taken)));
}

}  // namespace wv::nic
