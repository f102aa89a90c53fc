#pragma once

#include "perf/result.hpp"
#include "warpverbs/world.hpp"

namespace wv::cli {

inline constexpr int kTargetRank = 0;
inline constexpr int kInitiatorRank = 1;

/// Runs one case on fresh queues. Both ranks call it, and both get the initiator's figures.
/// Throws `Error` on both for wrong data; a failed operation ends the process, as `abandon` does.
Result measure(World& world, const Case& spec);

/// Prints the message and ends the process without unwinding. Freeing CUDA memory would wait for
/// the other end's kernel, which in turn waits for this end. Only the first caller prints.
[[noreturn]] void abandon(std::string_view message);

/// Collective. Throws the first rank's problem, if any rank has one.
void throw_on_both(World& world, std::string_view problem);

}  // namespace wv::cli
