// One queue pair, with the test playing its peer packet by packet.
#pragma once

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "memory/fake_gpu.hpp"
#include "memory/window_table.hpp"
#include "transport/early_packets.hpp"
#include "transport/queue_pair.hpp"
#include "transport/shared_receive_queue.hpp"

namespace wv::test {

using Bytes = std::vector<std::byte>;
using Events = std::vector<transport::Event>;
using transport::Verb;
using wire::NakCode;
using wire::Opcode;
using wire::Psn;
using wire::Syndrome;

inline constexpr std::uint32_t kMtu = 256;
inline constexpr std::uint32_t kNumber = 42;  ///< Of the queue pair under test.
/// Both directions start here, so every test of more than two packets crosses the wrap.
inline constexpr Psn kFirst{Psn::kMask - 1};

inline Bytes pattern(std::size_t size, std::size_t start = 0) {
  Bytes bytes(size);
  for (std::size_t i = 0; i < size; ++i) bytes[i] = static_cast<std::byte>((start + i) % 251 + 1);
  return bytes;
}

/// Registered bytes, zero at first.
struct Memory {
  Bytes bytes;
  std::uint32_t key = 0;

  std::uint64_t at(std::size_t offset) const { return address_of(bytes.data()) + offset; }
  Bytes slice(std::size_t offset, std::size_t size) const {
    return {bytes.data() + offset, bytes.data() + offset + size};
  }
  std::uint64_t word(std::size_t offset) const {
    std::uint64_t value = 0;
    std::memcpy(&value, &bytes[offset], sizeof value);
    return value;
  }
  void fill() { std::ranges::copy(pattern(bytes.size()), bytes.begin()); }
  bool untouched() const { return bytes == Bytes(bytes.size()); }
};

struct Sent {
  wire::Headers headers;
  Bytes payload;
  wire::PacketSink::Payload kind;
  std::uint64_t destination;  ///< Of a datagram.
  std::uint32_t rail;
};

/// Packets as text, such as "write_first 0, ack 3", with sequence numbers counted from `kFirst`.
inline std::string describe(const std::vector<Sent>& packets) {
  constexpr std::array kNames{"send_first",
                              "send_middle",
                              "send_last",
                              "send_last_immediate",
                              "send_only",
                              "send_only_immediate",
                              "write_first",
                              "write_middle",
                              "write_last",
                              "write_last_immediate",
                              "write_only",
                              "write_only_immediate",
                              "read",
                              "response_first",
                              "response_middle",
                              "response_last",
                              "response_only",
                              "ack",
                              "atomic_ack",
                              "compare_swap",
                              "fetch_add",
                              "",
                              "send_last_invalidate",
                              "send_only_invalidate"};
  constexpr std::array kNaks{"sequence_nak", "invalid_nak", "access_nak", "operation_nak"};
  std::string text;
  for (const Sent& packet : packets) {
    const Syndrome syndrome = packet.headers.syndrome;
    const Opcode opcode = packet.headers.opcode;
    std::string name = opcode == Opcode::atomic_write
                           ? "atomic_write"
                           : kNames.at(static_cast<std::size_t>(opcode) & 0x1f);
    if (wire::service_of(opcode) == wire::Service::unreliable) name.insert(0, "uc_");
    if (wire::service_of(opcode) == wire::Service::datagram) name.insert(0, "ud_");
    if (opcode == Opcode::congestion_notification) name = "notification";
    if (syndrome.kind() == wire::AckKind::rnr_nak) name = "rnr_nak";
    if (syndrome.kind() == wire::AckKind::nak) name = kNaks.at(syndrome.bits & 0x1f);
    text +=
        fmt::format("{}{} {}", text.empty() ? "" : ", ", name,
                    opcode == Opcode::congestion_notification ? 0 : packet.headers.psn - kFirst);
  }
  return text;
}

class Rig : public testing::Test, public wire::PacketSink {
 protected:
  explicit Rig(wire::Service service = wire::Service::reliable, bool shares = false,
               std::uint32_t number = kNumber, bool prompt = false)
      : queue({.sends = 16, .receives = 4}, regions, jobs, completions, completions,
              {service, number, shares ? &shared : nullptr, &windows, prompt}) {
    gpu.attach(jobs);
  }

  /// Sets the queue pair up afresh, from the three sets of attributes below.
  void connect() {
    queue.reset();
    queue.initialize(protection);
    queue.ready_to_receive(receiving);
    queue.ready_to_send(sending);
  }

  Memory add_memory(bool on_gpu, Access access = Access::all, ProtectionDomain domain = {}) {
    Memory memory{Bytes(std::size_t{128} * kMtu)};
    memory.key = regions.add({memory.at(0), memory.bytes.size(), access, domain, on_gpu});
    return memory;
  }

  transport::Buffers buffers(const Memory& memory, std::size_t offset, std::uint32_t size) {
    return {{&segments_.emplace_back(transport::Segment{memory.at(offset), size, memory.key}), 1}};
  }

  /// One pass of the NIC's loop. Returns what was sent, which also stays in `sent`.
  std::string turn() {
    sent.clear();
    jobs.collect();
    while (queue.transmit(*this, now) != 0) continue;
    jobs.announce();
    jobs.recycle();
    return describe(sent);
  }

  /// Lets the GPU catch up, with the jobs that this brings on too.
  std::string serve() {
    std::string text;
    while (gpu.serve() != 0) {
      const std::string more = turn();
      text += (text.empty() || more.empty() ? "" : ", ") + more;
    }
    return text;
  }

  std::string wait_for_deadline() {
    EXPECT_NE(queue.deadline(), kNever);
    if (queue.deadline() != kNever) now = queue.deadline();
    return turn();
  }

  void deliver(std::uint32_t index, wire::Headers headers, const Bytes& payload = {}) {
    headers.psn = kFirst + index;
    queue.receive({headers, payload, static_cast<std::uint8_t>(wire::padding_for(payload.size()))},
                  now, origin);
  }

  std::string answer(std::uint32_t index, const wire::Headers& headers, const Bytes& payload = {}) {
    deliver(index, headers, payload);
    return turn();
  }

  std::string acknowledge(std::uint32_t index, Syndrome syndrome = Syndrome::ack()) {
    return answer(index, {.syndrome = syndrome});
  }

  /// The peer's request for `length` bytes of `memory`. An atomic adds or swaps in 5.
  static wire::Headers request(Opcode opcode, const Memory& memory, std::size_t offset = 0,
                               std::uint32_t length = 0) {
    return {.opcode = opcode,
            .ack_request = wire::traits(opcode).last,
            .address = memory.at(offset),
            .key = memory.key,
            .length = length,
            .operand = 5};
  }

  std::string write(std::uint32_t index, const Memory& to, std::size_t offset, std::uint32_t size) {
    return answer(index, request(Opcode::write_only, to, offset, size), pattern(size));
  }

  /// Requests are numbered from 1, in the order of posting.
  void post(transport::SendRequest request) {
    request.id = ++posted_;
    ASSERT_EQ(queue.post_send(request), Status::ok);
  }
  void post(Verb verb, std::uint32_t size) {
    post({.verb = verb, .local = buffers(host, 0, size)});
  }
  void post_receive(const transport::Buffers& local = {}) {
    ASSERT_EQ(queue.post_receive({++posted_, local}), Status::ok);
  }

  void post_shared(std::uint32_t size) {
    ASSERT_EQ(shared.post({++posted_, buffers(pool, 0, size)}), Status::ok);
  }

  Events raised() {
    Events events;
    for (transport::Event event{}; queue.take_event(event);) events.push_back(event);
    return events;
  }

  /// New completions as text, such as "1 ok, 2 flushed". The last stays in `completion`.
  std::string completed() {
    std::string text;
    while (completions.poll(completion)) {
      text += fmt::format("{}{} {}", text.empty() ? "" : ", ", completion.id,
                          to_string(completion.status));
    }
    return text;
  }

  bool send(const wire::Headers& headers, std::span<const std::byte> payload,
            Payload kind) override {
    sent.push_back({headers, {payload.begin(), payload.end()}, kind, destination_, rail_});
    if (sink_room != 0) --sink_room;
    return false;
  }
  void aim(std::uint64_t destination) override { destination_ = destination; }
  void use_rail(std::uint32_t rail) override { rail_ = rail; }
  std::uint32_t room(std::uint32_t /*rail*/) override { return sink_room; }
  bool holds_packets() override { return paused; }

  transport::Protection protection;
  transport::ReceiveAttributes receiving{.peer_queue = 77, .first_psn = kFirst, .mtu = kMtu};
  transport::SendAttributes sending{.first_psn = kFirst};

  memory::RegionTable regions;
  FakeGpu gpu;
  memory::JobQueue jobs;
  Memory host = add_memory(false);
  Memory device = add_memory(true);
  memory::WindowTable windows;
  transport::SharedReceiveQueue shared{{5}, 4, 2};
  Memory pool = add_memory(false, Access::all, shared.domain());
  transport::CompletionQueue completions{64};
  transport::PacketPool early_packets{48};
  transport::QueuePair queue;
  Time now;
  transport::Origin origin;  ///< Of what `deliver` brings.
  std::uint32_t sink_room = ~0U;
  bool paused = false;
  std::vector<Sent> sent;
  transport::Completion completion;

 private:
  std::deque<transport::Segment> segments_;
  std::uint64_t posted_ = 0;
  std::uint64_t destination_ = 0;
  std::uint32_t rail_ = 0;
};

class Connected : public Rig {
 protected:
  Connected() { connect(); }
};

}  // namespace wv::test
