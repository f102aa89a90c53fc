// An interface's priority flow control, as its driver reports it through DCB netlink.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace wv::link {

struct Pfc {
  /// Pause frames, by priority.
  struct Pauses {
    std::array<std::uint64_t, 8> sent{};
    std::array<std::uint64_t, 8> received{};
  };

  std::string standard;                   ///< "ieee" or "cee".
  std::vector<std::size_t> priorities{};  ///< Those that have PFC on.
  std::optional<Pauses> pauses{};         ///< CEE has no counts.
};

struct PfcReport {
  std::optional<Pfc> state{};
  std::string why_none{};

  /// As in "on for priority 3 (IEEE), 12 pause(s) sent and 0 received".
  std::string to_string() const;
};

/// Asks in the IEEE form, and then in the CEE form unless that showed PFC on. It needs no
/// privilege.
PfcReport query_pfc(const std::string& interface);

/// The kernel's reply to either question.
PfcReport parse_pfc_reply(std::span<const std::byte> reply);

}  // namespace wv::link
