// The opcodes of the base transport header, and what each implies.
#pragma once

#include <array>
#include <cstdint>

namespace wv::wire {

/// The top three bits of an opcode.
enum class Service : std::uint8_t {
  reliable = 0x00,    ///< RC
  unreliable = 0x20,  ///< UC: the sends and writes of RC, with no responses.
  datagram = 0x60,    ///< UD
};

enum class Opcode : std::uint8_t {
  send_first = 0x00,
  send_middle = 0x01,
  send_last = 0x02,
  send_last_immediate = 0x03,
  send_only = 0x04,
  send_only_immediate = 0x05,
  write_first = 0x06,
  write_middle = 0x07,
  write_last = 0x08,
  write_last_immediate = 0x09,
  write_only = 0x0a,
  write_only_immediate = 0x0b,
  read_request = 0x0c,
  read_response_first = 0x0d,
  read_response_middle = 0x0e,
  read_response_last = 0x0f,
  read_response_only = 0x10,
  acknowledge = 0x11,
  atomic_acknowledge = 0x12,
  compare_swap = 0x13,
  fetch_add = 0x14,
  send_last_invalidate = 0x16,
  send_only_invalidate = 0x17,
  atomic_write = 0x1d,
  datagram_send_only = 0x64,
  datagram_send_only_immediate = 0x65,
  congestion_notification = 0x81,
};

constexpr Service service_of(Opcode opcode) {
  return static_cast<Service>(static_cast<unsigned>(opcode) & 0xe0U);
}

/// What a reliable connection's `opcode` is called in `service`.
constexpr Opcode in_service(Opcode opcode, Service service) {
  return static_cast<Opcode>(static_cast<unsigned>(opcode) | static_cast<unsigned>(service));
}

enum class Family : std::uint8_t {
  other_service,  ///< RD, XRC, and what UC and UD leave undefined.
  unsupported,    ///< A reliable-connection request that this transport answers with a NAK.
  send,
  write,
  read,
  atomic,
  atomic_write,  ///< Eight bytes, answered like a read of none.
  read_response,
  acknowledge,
  atomic_acknowledge,
  datagram,
  notification,
};

struct OpcodeTraits {
  Family family = Family::other_service;
  bool first = false;  ///< Starts a message.
  bool last = false;   ///< Ends a message.
  bool reth = false;
  bool aeth = false;
  bool immediate = false;
  bool invalidate = false;  ///< IETH.
  bool payload = false;

  constexpr bool is_response() const {
    return family == Family::read_response || family == Family::acknowledge ||
           family == Family::atomic_acknowledge;
  }
};

/// The packet of a send or a write with the given place in its message.
constexpr Opcode data_opcode(Family family, bool first, bool last, bool immediate) {
  const int base = family == Family::write ? 6 : 0;
  if (!last) return static_cast<Opcode>(base + (first ? 0 : 1));
  return static_cast<Opcode>(base + (first ? 4 : 2) + (immediate ? 1 : 0));
}

constexpr Opcode read_response_opcode(bool first, bool last) {
  if (first) return last ? Opcode::read_response_only : Opcode::read_response_first;
  return last ? Opcode::read_response_last : Opcode::read_response_middle;
}

inline constexpr std::array<OpcodeTraits, 256> kOpcodeTraits = [] {
  std::array<OpcodeTraits, 256> table{};
  const auto at = [&table](Opcode opcode) -> OpcodeTraits& {
    return table[static_cast<std::uint8_t>(opcode)];
  };
  for (unsigned code = 0; code < 0x20; ++code) table[code].family = Family::unsupported;
  for (const bool first : {false, true}) {
    for (const bool last : {false, true}) {
      for (const Family family : {Family::send, Family::write}) {
        for (const bool immediate : {false, last}) {
          at(data_opcode(family, first, last, immediate)) = {
              .family = family,
              .first = first,
              .last = last,
              .reth = first && family == Family::write,
              .immediate = immediate,
              .payload = true};
        }
      }
      at(read_response_opcode(first, last)) = {.family = Family::read_response,
                                               .first = first,
                                               .last = last,
                                               .aeth = first || last,
                                               .payload = true};
    }
  }
  for (unsigned code = 0; code <= static_cast<unsigned>(Opcode::write_only_immediate); ++code) {
    at(in_service(static_cast<Opcode>(code), Service::unreliable)) = table[code];
  }
  (at(Opcode::send_last_invalidate) = at(Opcode::send_last)).invalidate = true;
  (at(Opcode::send_only_invalidate) = at(Opcode::send_only)).invalidate = true;
  (at(Opcode::atomic_write) = at(Opcode::write_only)).family = Family::atomic_write;
  const auto single = [&at](Opcode opcode, Family family) -> OpcodeTraits& {
    return at(opcode) = {.family = family, .first = true, .last = true};
  };
  single(Opcode::read_request, Family::read).reth = true;
  single(Opcode::compare_swap, Family::atomic);
  single(Opcode::fetch_add, Family::atomic);
  single(Opcode::acknowledge, Family::acknowledge).aeth = true;
  single(Opcode::atomic_acknowledge, Family::atomic_acknowledge).aeth = true;
  single(Opcode::datagram_send_only, Family::datagram).payload = true;
  (at(Opcode::datagram_send_only_immediate) = at(Opcode::datagram_send_only)).immediate = true;
  single(Opcode::congestion_notification, Family::notification);
  return table;
}();

constexpr const OpcodeTraits& traits(Opcode opcode) {
  return kOpcodeTraits[static_cast<std::uint8_t>(opcode)];
}

}  // namespace wv::wire
