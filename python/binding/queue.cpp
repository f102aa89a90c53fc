// A queue from a CPU thread.
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <string>

#include "arguments.hpp"
#include "warpverbs/device.hpp"

namespace wv::python {
namespace {

using namespace nb::literals;

template <class AnyTicket>
struct Posted {
  std::shared_ptr<QueueObject> queue;
  AnyTicket ticket;
};

nb::object post(QueueObject& self, const nb::tuple& step) {
  Call call;
  Queue& queue = call.use(self).queue;
  const Request request(call, step, self.parent());
  const Local& local = request.local;
  if (local.on_gpu() && self.waits_for_stream) {
    settle(call, static_cast<NicObject&>(*self.parent()).gpu());
  }
  if (!request.is_receive && queue.status() == Status::not_connected) {
    raise_status(Status::not_connected);
  }
  std::array<Span, kMaxSegments> spans;
  std::ranges::transform(local.parts(), spans.begin(), &Memory::span);
  const std::span<const Span> list(spans.data(), local.count);
  const auto finish = [&]<class AnyTicket>(AnyTicket ticket, Loans& loans, std::uint32_t depth) {
    call.require(ticket.status);
    for (const Memory* part : local.parts()) loans.lend(ticket.number, part->owner, depth);
    return nb::cast(
        Posted<AnyTicket>{std::static_pointer_cast<QueueObject>(self.handle()), ticket});
  };
  if (request.is_receive) {
    return finish(call.attempt([&] { return queue.receive(list); }), self.receives,
                  self.receive_depth);
  }
  const Ticket ticket = call.attempt([&] {
    return list.size() > 1 ? queue.post(request.operation, list) : queue.post(request.operation);
  });
  return finish(ticket, self.sends, self.depth);
}

Status status_of(Status status) { return status; }
Status status_of(const Received& received) { return received.status; }

Loans& loans_of(const Posted<Ticket>& posted) { return posted.queue->sends; }
Loans& loans_of(const Posted<ReceiveTicket>& posted) { return posted.queue->receives; }

template <class AnyTicket>
auto wait_for(const Posted<AnyTicket>& self, nb::handle timeout) {
  const Timeout limit = timeout_from(timeout);
  Call call;
  Queue& queue = call.use(*self.queue).queue;
  const auto outcome = call.run([&] { return queue.wait(self.ticket, limit); });
  call.require(status_of(outcome));
  loans_of(self).complete(self.ticket.number);
  return outcome;
}

template <class AnyTicket>
bool is_done(const Posted<AnyTicket>& self) {
  Call call;
  const Status status = status_of(call.use(*self.queue).queue.poll(self.ticket));
  if (status == Status::pending) return false;
  if (status != Status::expired) call.require(status);
  loans_of(self).complete(self.ticket.number);
  return true;
}

void wait_signal(QueueObject& self, nb::handle word, nb::handle value, nb::handle timeout) {
  Call call;
  Queue& queue = call.use(self).queue;
  const Signal signal = signal_in(memory_from(call, word, self.parent(), Role::source));
  const std::uint64_t wanted = count_from(value, "a signal's value");
  const Timeout limit = timeout_from(timeout);
  call.require(call.run([&] { return queue.wait(signal, wanted, limit); }));
}

void connect(QueueObject& self, const nb::bytes& text) {
  Call call;
  Queue& queue = call.use_alone(self).queue;
  std::optional<Address> peer;
  try {
    peer = Address::parse({text.c_str(), text.size()});
  } catch (const Error& error) {
    raise(PyExc_ValueError, error.what());
  }
  call.run([&] { queue.connect(*peer); });
}

nb::tuple queue_info(QueueObject& self) {
  const QueueInfo info = Call().use(self).queue.info();
  return nb::make_tuple(info.name, to_string(info.path), info.path_reason, info.peer, info.mtu,
                        info.lane, info.rails);
}

nb::dict queue_counters(QueueObject& self) {
  const QueueCounters counters = Call().use(self).queue.counters();
  nb::dict all;
#define WV_FIELD(name) all[#name] = counters.name
  WV_FIELD(packets_sent), WV_FIELD(packets_received), WV_FIELD(bytes_sent);
  WV_FIELD(bytes_received), WV_FIELD(retransmitted_packets), WV_FIELD(timeouts);
  WV_FIELD(duplicate_requests), WV_FIELD(out_of_sequence_requests), WV_FIELD(sequence_naks_sent);
  WV_FIELD(sequence_naks_received), WV_FIELD(rnr_naks_sent), WV_FIELD(rnr_naks_received);
  WV_FIELD(congestion_marks), WV_FIELD(notifications_sent), WV_FIELD(notifications_received);
  WV_FIELD(rail_failures), WV_FIELD(access_errors), WV_FIELD(invalid_requests);
  WV_FIELD(stray_responses), WV_FIELD(staged_requests), WV_FIELD(gpu_flushes);
#undef WV_FIELD
  return all;
}

void bind_tickets(nb::module_& module) {
  const char* done = "Whether it has completed. It never blocks, and raises for a failure.";
  nb::class_<Posted<Ticket>>(module, "Ticket",
                             "A posted operation, and all before it on its queue.")
      .def(
          "wait", [](const Posted<Ticket>& self, nb::handle timeout) { wait_for(self, timeout); },
          "timeout"_a = nb::none(), "Blocks until the data is visible at its target.")
      .def("done", &is_done<Ticket>, done);
  nb::class_<Posted<ReceiveTicket>>(module, "ReceiveTicket", "A posted receive.")
      .def("wait", &wait_for<ReceiveTicket>, "timeout"_a = nb::none(),
           "Blocks until a message has come, and says what it was.")
      .def("done", &is_done<ReceiveTicket>, done);
  nb::class_<Received>(module, "Received", "What a receive brought.")
      .def_ro("nbytes", &Received::size)
      .def_ro("was_write", &Received::was_write, "A write with an immediate used the receive up.")
      .def_prop_ro("immediate",
                   [](const Received& self) {
                     return self.has_immediate ? nb::cast(self.immediate) : nb::none();
                   })
      .def("__repr__", [](nb::handle self) {
        return nb::str(
                   "Received(nbytes={0.nbytes}, immediate={0.immediate}, "
                   "was_write={0.was_write})")
            .format(self);
      });
}

}  // namespace

void wait_all(Call& call, QueueObject& self, Timeout limit) {
  const std::uint64_t last = self.sends.last_ticket();
  const std::vector<Handle> before = self.interrupted;
  call.require(call.run([&] { return self.queue.wait_all(limit); }));
  self.sends.complete(last);
  if (self.interrupted == before) self.interrupted.clear();
}

void Loans::lend(std::uint64_t ticket, const Handle& region, std::uint64_t depth) {
  if (!by_ticket_.empty() && by_ticket_.back().second == region) {
    by_ticket_.back().first = std::max(by_ticket_.back().first, ticket);
  } else {
    by_ticket_.emplace_back(ticket, region);
  }
  if (ticket > depth) complete(ticket - depth);  // Or this one would have found no room.
}

void Loans::complete(std::uint64_t ticket) {
  while (!by_ticket_.empty() && by_ticket_.front().first <= ticket) by_ticket_.pop_front();
}

std::uint64_t Loans::last_ticket_of(const Resource::Chosen& regions) const {
  std::uint64_t last = 0;
  for (const auto& [ticket, region] : by_ticket_) {
    if (regions(region.get())) last = std::max(last, ticket);
  }
  return last;
}

void Loans::lend(const Handle& resource) {
  if (!untracked_.insert(resource).second || untracked_.size() < next_pruning_) return;
  std::erase_if(untracked_, [](const Handle& other) { return other->is_closed(); });
  next_pruning_ = 2 * untracked_.size() + 1;
}

void bind_queue(nb::module_& module) {
  bind_tickets(module);
  nb::class_<QueueObject, Resource>(module, "Queue")
      .def_rw("waits_for_stream", &QueueObject::waits_for_stream)
      .def("post", &post)
      .def(
          "wait_all",
          [](QueueObject& self, nb::handle timeout) {
            Call call;
            wait_all(call, call.use(self), timeout_from(timeout));
          },
          nb::arg().none())
      .def("wait_signal", &wait_signal, nb::arg(), nb::arg().none(), nb::arg().none())
      .def("connect", &connect)
      .def("address",
           [](QueueObject& self) { return Call().use(self).queue.address().to_string(); })
      .def("status",
           [](QueueObject& self) {
             return to_string(self.is_closed() ? Status::closed : self.queue.status());
           })
      .def("check",
           [](QueueObject& self) {
             Call call;
             call.require(call.use(self).queue.status());
           })
      .def("device",
           [](QueueObject& self) {
             Call call;
             Queue& queue = call.use(self).queue;
             return bytes_of(call.run([&queue] { return queue.device(); }));
           })
      .def(
          "why_not_mapped",
          [](QueueObject& self, nb::handle span) {
            Call call;
            const Queue& queue = call.use(self).queue;
            const RemoteSpan& remote = remote_from(span, "the peer's memory");
            return call.run([&] { return queue.why_not_mapped(remote); });
          },
          nb::arg().none())
      .def("info", &queue_info)
      .def("counters", &queue_counters);
}

}  // namespace wv::python
