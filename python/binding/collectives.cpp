// The barrier and all-reduce of the data path.
#include <nanobind/stl/shared_ptr.h>

#include <string>

#include "arguments.hpp"
#include "warpverbs/device_collectives.hpp"

namespace wv::python {
namespace {

struct CollectivesObject final : Resource {
  explicit CollectivesObject(Handle world)
      : Resource("Collectives", Stage::queue, std::move(world)) {}

  void free() noexcept override { collectives.reset(); }
  void forget() override { keeper = {}; }

  std::optional<Collectives> collectives;
  int gpu = -1;  ///< For the host's.
  Keeper keeper;
};

std::shared_ptr<CollectivesObject> make_collectives(NicObject& world, bool on_gpu,
                                                    nb::handle timeout) {
  Call call;
  const CollectiveOptions options{on_gpu ? MemoryKind::gpu : MemoryKind::host,
                                  timeout_from(timeout)};
  auto made = adopt(std::make_shared<CollectivesObject>(call.use(world).handle()));
  call.use(*made);
  call.run([&] { made->collectives.emplace(world.world.value(), options); });
  if (on_gpu) made->gpu = world.gpu();
  return made;
}

View reducible(nb::handle array, int gpu) {
  View view = gpu < 0 ? hold(array, Role::target) : view_of(array, Role::target);
  if (!view.element) {
    raise(PyExc_TypeError,
          "an all-reduce takes int32, uint32, float32, int64, uint64, float64, not " +
              dtype_name(array));
  }
  if (view.size > kMaxReduceSize) {
    raise(PyExc_ValueError, "an all-reduce takes at most " + std::to_string(kMaxReduceSize) +
                                " bytes, not " + std::to_string(view.size));
  }
  if (view.address % (view.element < detail::Element::int64 ? 4 : 8) != 0) {
    raise(PyExc_ValueError, "the array must be aligned to the size of its elements");
  }
  if (view.size != 0 && view.gpu != gpu) {
    raise(PyExc_ValueError, "wrong device: these collectives take arrays on " +
                                (gpu < 0 ? "the host" : "GPU " + std::to_string(gpu)));
  }
  return view;
}

/// In place. With no bytes it is a barrier.
void reduce(CollectivesObject& self, const View& view, Reduction how, nb::handle timeout,
            nb::handle on) {
  Call call;
  Collectives& collectives = *call.use_alone(self).collectives;
  const Timeout limit = timeout_from(timeout);
  std::optional<Stream> stream;
  if (self.gpu >= 0) {
    stream = stream_or_current(on, self.gpu);
    std::vector<Handle> named{self.handle()};
    if (view.size != 0) named.push_back(self.keeper.keep(view));
    keep_for(*stream, named);
  }
  const auto as = [&]<class T>(T /*element*/) {
    T* data = view.data<T>();
    const std::uint64_t count = view.size / sizeof(T);
    if (!stream) return collectives.all_reduce(data, data, count, how, limit);
    collectives.all_reduce(stream->handle, data, data, count, how, limit);
    return Status::ok;
  };
  call.require(call.run([&] {
    switch (view.element.value_or(detail::Element::int32)) {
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
      .def(
          "barrier",
          [](CollectivesObject& self, nb::handle timeout, nb::handle on) {
            reduce(self, {}, Reduction::sum, timeout, on);
          },
          nb::arg().none(), nb::arg().none())
      .def(
          "all_reduce",
          [](CollectivesObject& self, nb::handle array, std::uint8_t how, nb::handle timeout,
             nb::handle on) {
            reduce(self, reducible(array, self.gpu), Reduction{how}, timeout, on);
          },
          nb::arg().none(), nb::arg(), nb::arg().none(), nb::arg().none())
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
