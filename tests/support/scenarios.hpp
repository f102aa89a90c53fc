// Scripts that both sides of a connection run at once, each against the other.
#pragma once

#include <cstdint>

#include "support/script.hpp"
#include "support/side.hpp"

namespace wv::test {

/// How much `every_operation` tries.
struct Sweep {
  std::uint32_t alignments = 1;    ///< Pairs of offsets for each operation and size; up to 7.
  std::uint64_t largest = 70'000;  ///< Bytes.
};

/// `layout`, with the memory and the receives that the sweep needs.
Layout with_room_for(const Sweep& sweep, Layout layout);

/// Every operation at the sizes round each boundary, posted singly and in batches, and finished by
/// every kind of wait. It tells `side` what to expect, guard bytes included.
Script every_operation(Side& side, Poster poster, const Sweep& sweep);

/// Rounds in which each side writes fresh data, sends it with a signal, waits for the other's and
/// reads that itself. The poster must be able to touch the side's memory.
Script signalled_rounds(Side& side, std::uint32_t rounds);

}  // namespace wv::test
