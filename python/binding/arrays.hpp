// Where an array's bytes are. The commonest types go without Python code, which would take several
// microseconds. Whatever this passes over, python/warpverbs/_arrays.py takes or refuses by name.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "errors.hpp"
#include "warpverbs/detail/copy.hpp"
#include "warpverbs/reduction.hpp"

namespace wv::python {

enum class Role : std::uint8_t { source, target };

struct View {
  template <class T = void>
  T* data() const {
    return detail::at_address<T>(address);
  }

  std::uint64_t address = 0;
  std::uint64_t size = 0;
  bool read_only = false;
  int gpu = -1;  ///< For host memory, and for no bytes.
  std::optional<detail::Element> element{};
  nb::object owner{};            ///< Keeps the memory alive.
  std::uint64_t owned_size = 0;  ///< All that the owner keeps, if that is known.
};

/// Raises unless the array is one block of plain bytes, in C order, and writable if it is a target.
/// If its library names the stream that prepares it, the current stream is put behind that.
View view_of(nb::handle array, Role role);
/// The same, with an owner that also stops the memory from moving, where one can.
View hold(nb::handle array, Role role);

/// Only the address and size, which will do for memory that a region holds. It runs no Python code
/// of the package's, and refuses nothing.
std::optional<View> extent_of(nb::handle array, Role role);
/// Likewise a copy of an array that is short and in host memory; or else None.
nb::object inline_copy(nb::handle array);

/// Such as "float16", for a message.
std::string dtype_name(nb::handle array);

void bind_arrays(nb::module_& module);

}  // namespace wv::python
