// Spans, and where an array's bytes are.
#include <nanobind/ndarray.h>
#include <nanobind/stl/shared_ptr.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <string>

#include "arguments.hpp"

namespace wv::python {
namespace {

using namespace nb::literals;

template <class Range>
Range part_of(const Range& whole, nb::handle offset, nb::handle nbytes) {
  const std::uint64_t start = count_from(offset, "offset");
  const Range part =
      nbytes.is_none() ? whole.subspan(start) : whole.subspan(start, count_from(nbytes, "nbytes"));
  if (part.valid()) return part;
  const std::string size =
      nbytes.is_none() ? "" : std::string(" and nbytes ") + nb::str(nbytes).c_str();
  raise(PyExc_IndexError, "out of bounds: offset " + std::to_string(start) + size +
                              " in a span of " + std::to_string(whole.size()) + " bytes");
}

/// The 24 bytes that C++ programs exchange: the address, size and key, and then two flags.
using Wire = std::array<unsigned char, sizeof(RemoteSpan)>;
constexpr std::size_t kValidFlag = 20;
constexpr std::size_t kBoundsFlag = 21;

nb::bytes remote_to_bytes(const RemoteSpan& span) {
  Wire wire{};
  std::memcpy(wire.data(), &span, kBoundsFlag + 1);
  return bytes_of(wire);
}

RemoteSpan remote_from_bytes(nb::handle data) {
  const auto bytes = nb::steal<nb::bytes>(PyBytes_FromObject(data.ptr()));
  if (!bytes.is_valid()) throw nb::python_error();
  Wire wire{};
  if (bytes.size() == wire.size()) std::memcpy(wire.data(), bytes.data(), wire.size());
  if (wire[kValidFlag] != 1 || wire[kBoundsFlag] > 1) {
    raise(PyExc_ValueError, "these are not the 24 bytes of a RemoteSpan");
  }
  return std::bit_cast<RemoteSpan>(wire);
}

nb::object device_handle(nb::handle bytes, nb::handle owner) {
  return nb::module_::import_("warpverbs._kernels").attr("device_handle")(bytes, owner);
}

/// (address, nbytes, contiguous, readonly), or None without the buffer protocol.
nb::object describe_buffer(nb::handle array) {
  Py_buffer view;
  if (PyObject_GetBuffer(array.ptr(), &view, PyBUF_INDIRECT) != 0) {
    PyErr_Clear();
    return nb::none();
  }
  const auto address = reinterpret_cast<std::uintptr_t>(view.buf);
  const Py_ssize_t size = view.len;
  const bool contiguous = PyBuffer_IsContiguous(&view, 'C') != 0;
  const bool readonly = view.readonly != 0;
  PyBuffer_Release(&view);
  return nb::make_tuple(address, size, contiguous, readonly);
}

/// The same four, and then what keeps the memory alive. It uses the capsule up.
nb::object describe_dlpack(nb::handle capsule) {
  using Array = nb::ndarray<nb::ro>;
  nb::ndarray<> writable;
  const bool readonly = !nb::try_cast(capsule, writable, false);
  auto array = std::make_unique<Array>(writable);
  if (readonly && !nb::try_cast(capsule, *array, false)) {
    raise(PyExc_TypeError, "__dlpack__ gave no DLPack capsule of a known version");
  }
  std::int64_t expected = 1;
  bool contiguous = true;
  for (std::size_t axis = array->ndim(); axis-- > 0;) {
    contiguous = contiguous && (array->shape(axis) == 1 || array->stride(axis) == expected);
    expected *= static_cast<std::int64_t>(array->shape(axis));
  }
  const std::size_t size = (array->size() * array->dtype().bits * array->dtype().lanes + 7) / 8;
  const auto address = reinterpret_cast<std::uintptr_t>(array->data());
  return nb::make_tuple(
      address, size, contiguous || size == 0, readonly,
      nb::capsule(array.release(), [](void* kept) noexcept { delete static_cast<Array*>(kept); }));
}

void bind_remote_span(nb::module_& module) {
  nb::class_<RemoteSpan>(module, "RemoteSpan",
                         "Bytes of a peer's region. Whoever has it can use that memory.")
      .def(
          "__init__",
          [](RemoteSpan* self, nb::handle address, nb::handle nbytes, nb::handle key) {
            const std::uint64_t start = count_from(address, "address");
            new (self) RemoteSpan(start, count_from(nbytes, "nbytes", UINT64_MAX - start),
                                  static_cast<std::uint32_t>(count_from(key, "key", UINT32_MAX)));
          },
          "address"_a, "nbytes"_a, "key"_a, "From what a verbs program gives out.")
      .def_prop_ro("address", [](const RemoteSpan& self) { return self.address(); })
      .def_prop_ro("nbytes", [](const RemoteSpan& self) { return self.size(); })
      .def_prop_ro("key", [](const RemoteSpan& self) { return self.key(); })
      .def("span", &part_of<RemoteSpan>, "offset"_a = 0, "nbytes"_a = nb::none(),
           "A part of it. Both numbers count bytes.")
      .def("__bytes__", &remote_to_bytes)
      .def_static("from_bytes", &remote_from_bytes, "data"_a, "Reads what `bytes(span)` gave.")
      .def(
          "__eq__",
          [](const RemoteSpan& self, const RemoteSpan& other) {
            return self.address() == other.address() && self.size() == other.size() &&
                   self.key() == other.key();
          },
          nb::is_operator())
      .def("__hash__",
           [](const RemoteSpan& self) {
             return nb::hash(nb::make_tuple(self.address(), self.size(), self.key()));
           })
      .def("__getstate__", &remote_to_bytes)
      .def("__setstate__",
           [](RemoteSpan* self, const nb::bytes& bytes) {
             new (self) RemoteSpan(remote_from_bytes(bytes));
           })
      .def(
          "device_handle",
          [](const RemoteSpan& self) { return device_handle(remote_to_bytes(self), nb::none()); },
          "A `wv::RemoteSpan` or `wv::RemoteSignal`, as a kernel's argument.")
      .def("__repr__", [](const RemoteSpan& self) {
        return nb::str("<warpverbs.RemoteSpan of {} bytes>").format(self.size());
      });
}

Handle keep_alive(nb::object array) {
  return adopt(std::make_shared<RegionObject>(nullptr, std::move(array)));
}

}  // namespace

Handle Keeper::keep(const View& view) {
  constexpr std::uint64_t kShort = 1U << 20;
  if (std::max(view.size, view.owned_size) > kShort) return keep_alive(view.owner);
  if (!latest_ || !static_cast<RegionObject&>(*latest_).array.is(view.owner)) {
    latest_ = keep_alive(view.owner);
  }
  return latest_;
}

Memory borrow_pinned(Call& call, int gpu, std::size_t size) {
  static auto& spare = *new std::multimap<std::size_t, void*>;
  using Block = std::pair<std::size_t, void*>;
  const std::size_t room = std::bit_ceil(std::max<std::size_t>(size, 4096));
  const auto found = spare.extract(room);
  auto* block = new Block(room, found ? found.mapped() : allocate_pinned(call, gpu, room));
  return {Span(reinterpret_cast<std::uint64_t>(block->second), size, 0, MemoryKind::host),
          RemoteSpan().subspan(1), keep_alive(nb::capsule(block, [](void* unused) noexcept {
            spare.insert(*std::unique_ptr<Block>(static_cast<Block*>(unused)));
          }))};
}

void RegionObject::forget() {
  if (owner) {
    auto& alike = owner->regions.at(std::bit_width(span.size()));
    auto at = alike.lower_bound(span.address());
    while (at->second != this) ++at;
    alike.erase(at);
  }
  owner.reset();
  const nb::object dropped = std::move(array);
}

void bind_memory(nb::module_& module) {
  bind_remote_span(module);
  nb::class_<Memory>(module, "Span", "Bytes of a region of this process, which it keeps alive.")
      .def(nb::init<const Memory&>())
      .def_prop_ro("address", [](const Memory& self) { return self.span.address(); })
      .def_prop_ro("nbytes", [](const Memory& self) { return self.span.size(); })
      .def_prop_ro("memory",
                   [](const Memory& self) {
                     constexpr std::array kNames{"host", "pinned", "gpu"};
                     return kNames.at(static_cast<std::size_t>(self.span.kind()));
                   })
      .def_prop_ro("_owner", [](const Memory& self) { return self.owner; })
      .def(
          "span",
          [](const Memory& self, nb::handle offset, nb::handle nbytes) {
            const Span part = part_of(self.span, offset, nbytes);
            self.owner->require_open();
            return Memory{part,
                          self.remote.subspan(part.address() - self.span.address(), part.size()),
                          self.owner, self.writable};
          },
          "offset"_a = 0, "nbytes"_a = nb::none(), "A part of it. Both numbers count bytes.")
      .def(
          "remote",
          [](const Memory& self) {
            self.owner->require_open();
            if (!self.remote.valid()) raise(PyExc_ValueError, "peers cannot reach this span");
            return self.remote;
          },
          "What peers call these bytes.")
      .def(
          "device_handle",
          [](const Memory& self) {
            return device_handle(bytes_of(self.span), nb::cast(self.owner));
          },
          "A `wv::Span` or `wv::Signal`, as a kernel's argument.")
      .def("__repr__", [](nb::handle self) {
        return nb::str("<warpverbs.{} of {} bytes of {} memory>")
            .format(self.type().attr("__name__"), self.attr("nbytes"), self.attr("memory"));
      });

  module.def("describe_buffer", &describe_buffer, nb::arg().none());
  module.def("describe_dlpack", &describe_dlpack);
  module.def("copy_of", [](std::uint64_t address, std::size_t size) {
    return nb::bytes(Span(address, size, 0, MemoryKind::host).data(), size);
  });
}

}  // namespace wv::python
