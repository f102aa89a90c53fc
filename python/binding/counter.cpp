// Counters, and the work that waits for them.
#include <nanobind/stl/shared_ptr.h>

#include <string>

#include "arguments.hpp"
#include "warpverbs/device_counter.hpp"

namespace wv::python {
namespace {

std::shared_ptr<CounterObject> make_counter(NicObject& nic, bool pinned, std::uint32_t domain) {
  Call call;
  call.use(nic);
  Counter counter = call.run([&] {
    return nic.nic().create_counter({pinned ? MemoryKind::pinned : MemoryKind::host, {domain}});
  });
  return adopt(std::make_shared<CounterObject>(nic.handle(), std::move(counter)));
}

Counter* counter_for(Call& call, QueueObject& queue, CounterObject* object) {
  if (object == nullptr) return nullptr;
  if (call.use(*object).parent() != queue.parent()) {
    raise(PyExc_ValueError, "this counter belongs to another Nic");
  }
  queue.for_good.lend(object->handle());
  return &object->counter;
}

void defer(QueueObject& queue, const nb::tuple& step, CounterObject* counter, nb::handle threshold,
           CounterObject* completion) {
  Call call;
  const DeferredQueue deferred = call.use(queue).queue.deferred();
  const Request request(call, step, queue.parent());
  const Span local = request.local.only();
  const Trigger trigger{counter_for(call, queue, counter), count_from(threshold, "threshold"),
                        counter_for(call, queue, completion)};
  call.require(request.is_receive ? deferred.receive(local, trigger)
                                  : deferred.post(request.operation, trigger));
  for (const Memory* part : request.local.parts()) queue.for_good.lend(part->owner);
}

}  // namespace

void bind_counter(nb::module_& module) {
  module.def("make_counter", &make_counter);
  module.def("defer", &defer, nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(),
             nb::arg().none());
  nb::class_<CounterObject, Resource>(module, "Counter")
      .def("add",
           [](CounterObject& self, nb::handle count) {
             Call().use(self).counter.add(count_from(count, "count"));
           })
      .def("value", [](CounterObject& self) { return Call().use(self).counter.value(); })
      .def("abort", [](CounterObject& self) { Call().use(self).counter.abort(); })
      .def("status",
           [](CounterObject& self) {
             return to_string(self.is_closed() ? Status::closed : self.counter.status());
           })
      .def("remote", [](CounterObject& self) { return Call().use(self).counter.remote().word; })
      .def("device",
           [](CounterObject& self) { return bytes_of(Call().use(self).counter.device()); })
      .def(
          "wait",
          [](CounterObject& self, nb::handle threshold, nb::handle timeout) {
            Call call;
            const Counter& counter = call.use(self).counter;
            const std::uint64_t wanted = count_from(threshold, "threshold");
            const Timeout limit = timeout_from(timeout);
            const Status status = call.run([&] { return counter.wait(wanted, limit); });
            if (status == Status::timeout && counter.status() == Status::ok) {
              raise_status("timeout", "timeout: the counter is at " +
                                          std::to_string(counter.value()) +
                                          ", and has not reached " + std::to_string(wanted));
            }
            call.require(status);
          },
          nb::arg(), nb::arg().none())
      .def("watch_from",
           [](CounterObject& self, QueueObject& queue) {
             Call call;
             const Signal signal = call.use(queue).queue.watch(*counter_for(call, queue, &self));
             return Memory{signal.word, RemoteSpan().subspan(1), self.handle(), false};
           })
      .def("cancel_on", [](CounterObject& self, QueueObject& queue) {
        Call call;
        return call.use(queue).queue.deferred().cancel(*counter_for(call, queue, &self));
      });
}

}  // namespace wv::python
