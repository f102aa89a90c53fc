// Unaligned integers in packets. Headers are big-endian; the ICRC alone is little-endian.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace wv::wire {

template <std::endian Order, class Word>
Word reorder(Word word) {
  if constexpr (Order == std::endian::native) {
    return word;
  } else if constexpr (sizeof word == 2) {
    return __builtin_bswap16(word);
  } else if constexpr (sizeof word == 4) {
    return __builtin_bswap32(word);
  } else {
    return __builtin_bswap64(word);
  }
}

template <class Word, std::endian Order = std::endian::big>
Word load(const std::byte* from) {
  Word word = 0;
  std::memcpy(&word, from, sizeof word);
  return reorder<Order>(word);
}

template <class Word, std::endian Order = std::endian::big>
void store(std::byte* to, Word word) {
  word = reorder<Order>(word);
  std::memcpy(to, &word, sizeof word);
}

}  // namespace wv::wire
