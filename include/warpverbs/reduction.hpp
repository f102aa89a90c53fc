// What an all-reduce can compute.
#pragma once

#include <cstdint>
#include <type_traits>

#include "warpverbs/detail/annotations.hpp"

namespace wv {

/// Sums of integers wrap round. With floating point, a NaN on any rank gives a NaN on all.
enum class Reduction : std::uint8_t { sum, min, max };

namespace detail {

enum class Element : std::uint8_t { int32, uint32, float32, int64, uint64, float64 };

template <class T>
WV_HOST_DEVICE constexpr Element element_of() {
  static_assert(std::is_arithmetic_v<T> && (sizeof(T) == 4 || sizeof(T) == 8),
                "an all-reduce takes 32- and 64-bit integers, float and double");
  const int kind = std::is_floating_point_v<T> ? 2 : static_cast<int>(std::is_unsigned_v<T>);
  return static_cast<Element>(kind + (sizeof(T) == 8 ? 3 : 0));
}

/// The arguments of one collective. With no elements it is a barrier.
struct CollectiveCall {
  void* to = nullptr;
  const void* from = nullptr;
  std::uint64_t count = 0;
  Element element = Element::int32;
  Reduction reduction = Reduction::sum;

  WV_HOST_DEVICE constexpr std::uint32_t element_size() const {
    return element < Element::int64 ? 4 : 8;
  }
};

template <class T>
WV_HOST_DEVICE constexpr CollectiveCall reduce_call(T* to, const T* from, std::uint64_t count,
                                                    Reduction reduction) {
  return {to, from, count, element_of<T>(), reduction};
}

}  // namespace detail
}  // namespace wv
