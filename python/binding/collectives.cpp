// The barrier and all-reduce of the data path.
#include <nanobind/stl/shared_ptr.h>

#include "arguments.hpp"
#include "warpverbs/device_collectives.hpp"

namespace wv::python {
namespace {

struct CollectivesObject final : Resource {
  explicit CollectivesObject(Handle world)
      : Resource("Collectives", Stage::queue, std::move(world)) {}

  void free() noexcept override { collectives.reset(); }

  std::optional<Collectives> collectives;
};

std::shared_ptr<CollectivesObject> make_collectives(NicObject& world, bool on_gpu,
                                                    nb::handle timeout) {
  Call call;
  const CollectiveOptions options{on_gpu ? MemoryKind::gpu : MemoryKind::host,
                                  timeout_from(timeout)};
  auto made = adopt(std::make_shared<CollectivesObject>(call.use(world).handle()));
  call.use(*made);
  call.run([&] { made->collectives.emplace(world.world.value(), options); });
  return made;
}

/// In place. With no array it is a barrier, and with no stream it blocks.
void reduce(CollectivesObject& self, const Memory* array, std::size_t element, std::uint8_t how,
            nb::handle timeout, nb::handle on) {
  Call call;
  Collectives& collectives = *call.use_alone(self).collectives;
  const Timeout limit = timeout_from(timeout);
  const Span span = array != nullptr ? array->span : Span();
  std::optional<Stream> stream;
  if (!on.is_none()) {
    std::vector<Handle> named{self.handle()};
    if (array != nullptr) named.push_back(array->owner);
    keep_for(stream.emplace(nb::cast<nb::tuple>(on)), named);
  }
  const auto as = [&]<class T>(T /*element*/) {
    T* data = span.data<T>();
    const std::uint64_t count = span.size() / sizeof(T);
    if (!stream) return collectives.all_reduce(data, data, count, Reduction{how}, limit);
    collectives.all_reduce(stream->handle, data, data, count, Reduction{how}, limit);
    return Status::ok;
  };
  call.require(call.run([&] {
    switch (static_cast<detail::Element>(element)) {
      case detail::Element::int32:
        return as(std::int32_t{});
      case detail::Element::uint32:
        return as(std::uint32_t{});
      case detail::Element::float32:
        return as(float{});
      case detail::Element::int64:
        return as(std::int64_t{});
      case detail::Element::uint64:
        return as(std::uint64_t{});
      default:
        return as(double{});
    }
  }));
}

}  // namespace

void bind_collectives(nb::module_& module) {
  module.def("make_collectives", &make_collectives, nb::arg(), nb::arg(), nb::arg().none());
  nb::class_<CollectivesObject, Resource>(module, "Collectives")
      .def("reduce", &reduce, nb::arg().none(), nb::arg(), nb::arg(), nb::arg().none(),
           nb::arg().none())
      .def("check",
           [](CollectivesObject& self) {
             Call call;
             call.require(call.use(self).collectives->status());
           })
      .def("device", [](CollectivesObject& self) {
        return bytes_of(Call().use(self).collectives->device());
      });
}

}  // namespace wv::python
