// Plays every scenario against another peer program, once as requester and once as responder, and
// compares all of its memory after each step. The two keep in step over TCP.
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <iostream>
#include <sstream>

#include "base/file_descriptor.hpp"
#include "interop/scenario.hpp"

namespace wv::interop {
namespace {

/// Covers the guest's boot.
constexpr std::chrono::seconds kMeetingPatience{180};

class Channel {
 public:
  Channel(bool listens, const std::string& ip, const std::string& port) {
    addrinfo hints{};
    hints.ai_flags = AI_NUMERICHOST;
    hints.ai_socktype = SOCK_STREAM;
    addrinfo* found = nullptr;
    require(getaddrinfo(ip.c_str(), port.c_str(), &hints, &found) == 0, "bad address or port");
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> at(found, freeaddrinfo);
    const base::FileDescriptor listener(socket(at->ai_family, SOCK_STREAM | SOCK_NONBLOCK, 0));
    require(listener.get() >= 0, "cannot open a socket");
    require(!listens || (bind(listener.get(), at->ai_addr, at->ai_addrlen) == 0 &&
                         listen(listener.get(), 1) == 0),
            "cannot listen");
    const auto meet = [&] {
      socket_ = base::FileDescriptor(listens ? accept(listener.get(), nullptr, nullptr)
                                             : socket(at->ai_family, SOCK_STREAM, 0));
      return socket_ && (listens || connect(socket_.get(), at->ai_addr, at->ai_addrlen) == 0);
    };
    await("meeting the other peer", meet, kMeetingPatience);
    const int on = 1;
    const timeval patience{2 * kPatience.count(), 0};
    setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  }

  std::string exchange(std::string message) const {
    constexpr ssize_t kSize = 256;
    message.resize(kSize, ' ');
    require(send(socket_.get(), message.data(), kSize, MSG_NOSIGNAL) == kSize &&
                recv(socket_.get(), message.data(), kSize, MSG_WAITALL) == kSize,
            "the other peer has stopped");
    return message;
  }

  void barrier() const { exchange({}); }

  Card exchange_cards(const Card& own) const {
    std::ostringstream out;
    out << own.ip << ' ' << own.queue_number << ' ' << own.first_psn << ' ' << own.max_reads << ' '
        << own.memory << ' ' << own.key << ' ' << own.warpverbs_address;
    Card peer;
    std::istringstream(exchange(out.str())) >> peer.ip >> peer.queue_number >> peer.first_psn >>
        peer.max_reads >> peer.memory >> peer.key >> peer.warpverbs_address;
    return peer;
  }

 private:
  base::FileDescriptor socket_;
};

void request(const Channel& channel, Endpoint& end, const Step& step) {
  channel.barrier();
  for (const Request& each : step.requests) end.post(each);
  if (step.late_receive) {
    end.await_rnr_nak();
    channel.barrier();
  }
  const bool must_be_refused = step.requests.front().bad_key;
  require(end.complete() != must_be_refused, must_be_refused ? "it succeeded" : "it was refused");
  channel.barrier();
}

void check_memory(std::span<const std::byte> memory, std::span<const std::byte> expected) {
  if (std::memcmp(memory.data(), expected.data(), memory.size()) == 0) return;
  const auto wrong = std::mismatch(memory.begin(), memory.end(), expected.begin()).first;
  throw std::runtime_error("wrong byte at offset " + std::to_string(wrong - memory.begin()));
}

void respond(const Channel& channel, Endpoint& end, const Step& step,
             std::span<const std::byte> memory, std::span<const std::byte> expected) {
  if (step.late_receive) {
    channel.barrier();
    end.await_rnr_nak();
    channel.barrier();
  }
  for (const Request& each : step.requests) {
    if (each.takes_receive()) end.post_receive(each.kind == Kind::send ? each.remote : Segments());
  }
  if (!step.late_receive) channel.barrier();
  for (const Request& each : step.requests) {
    if (!each.takes_receive()) continue;
    const Receipt receipt{total_size(each.local), each.immediate, each.kind == Kind::write};
    require(end.next_receipt() == receipt,
            "wrong receipt for size " + std::to_string(receipt.size));
  }
  if (const auto& notice = step.requests.back().notice) {
    std::uint64_t value = 0;
    std::memcpy(&value, &expected[notice->offset], sizeof value);
    end.await_word(notice->offset, value);
    check_memory(memory, expected);  // The signal alone must be enough.
  }
  channel.barrier();
}

void play(const Channel& channel, const std::string& ip, std::uint32_t mtu, Scenario scenario,
          bool as_requester) {
  std::vector<std::byte> memory = scenario.memory(as_requester);
  const auto end = open_endpoint(ip, mtu, memory);
  end->connect(channel.exchange_cards(end->card()));
  for (const Step& step : scenario.steps()) {
    for (const Request& each : step.requests) scenario.apply(each);
    try {
      if (as_requester) {
        request(channel, *end, step);
      } else {
        respond(channel, *end, step, memory, scenario.memory(false));
      }
      end->synchronise();
      check_memory(memory, scenario.memory(as_requester));
      end->synchronise();
    } catch (const std::exception& error) {
      throw std::runtime_error(
          step.name + (as_requester ? ", as requester: " : ", as responder: ") + error.what());
    }
  }
  channel.barrier();
}

}  // namespace
}  // namespace wv::interop

int main(int count, char** words) try {
  using namespace wv::interop;
  const std::vector<std::string> args(words, words + count);
  require(args.size() == 6, "usage: listen|connect LISTENER_IP TCP_PORT OWN_IP MTU");
  const bool listens = args[1] == "listen";
  const Channel channel(listens, args[2], args[3]);
  const auto mtu = static_cast<std::uint32_t>(std::stoul(args[5]));
  for (const bool as_requester : {listens, !listens}) {
    play(channel, args[4], mtu, Scenario::every_operation(mtu), as_requester);
    for (const Kind kind : {Kind::write, Kind::read, Kind::fetch_add}) {
      play(channel, args[4], mtu, Scenario::bad_key(kind), as_requester);
    }
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << words[0] << ": " << error.what() << '\n';
  return 1;
}
