// Steps in stream order: one at a time, or recorded.
#include <nanobind/stl/shared_ptr.h>

#include <algorithm>

#include "arguments.hpp"

namespace wv::python {
namespace {

/// A sequence, and all that its steps name.
class Steps {
 public:
  explicit Steps(Nic& nic) : sequence_(nic) { named_.reserve(4); }

  /// `queue` is null for steps that have none.
  void record(Call& call, const Handle& nic, QueueObject* queue, const nb::tuple& step) {
    if (queue != nullptr && call.use(*queue).parent() != nic) {
      raise(PyExc_ValueError, "this queue belongs to another Nic");
    }
    const std::size_t before = named_.size();
    try {
      queue != nullptr ? record_on(call, nic, *queue, step) : record_own(call, nic, step);
    } catch (const Error& error) {
      named_.resize(before);
      raise(PyExc_ValueError, error.what());
    } catch (const nb::python_error&) {
      named_.resize(before);
      throw;
    }
    if (queue == nullptr) return;
    named_.push_back(queue->handle());
    const bool needs_peer = kind_of(step) < Kind::receive;
    const std::pair use(&queue->queue, needs_peer);
    if (std::ranges::find(queues_, use) == queues_.end()) queues_.push_back(use);
  }

  void enqueue(const Stream& stream) {
    Call call;
    call.use_all(named_);
    for (const auto& [queue, needs_peer] : queues_) {
      const Status status = queue->status();
      if (needs_peer || status != Status::not_connected) call.require(status);
    }
    keep_for(stream, named_);
    call.run([&] { sequence_.enqueue(stream.handle); });
    for (const auto& [loans, region] : loans_) {
      if (region) {
        loans->lend(region);
      } else if (loans->has_untracked() && capturing_graph(stream) == nullptr) {
        // Past this wait, the queue's earlier operations are done with their memory.
        for (const Handle& returned : loans->take_back()) {
          if (!returned->is_closed()) returned->note(stream);
        }
      }
    }
  }

  /// Keeps a long recording from naming the same things again and again.
  void compact() {
    std::ranges::sort(named_);
    named_.erase(std::ranges::unique(named_).begin(), named_.end());
  }

  /// Leaves the handles, which need the GIL.
  void free() { const Sequence dropped = std::move(sequence_); }

 private:
  const Memory& name(Call& call, nb::handle value, const Handle& nic, Role role) {
    const Memory& memory = memory_from(call, value, nic, role);
    named_.push_back(memory.owner);
    return memory;
  }

  template <class T>
  T* name_record(Call& call, nb::handle value, const Handle& nic) {
    if (value.is_none()) return nullptr;
    const Span span = name(call, value, nic, Role::target).span;
    if (span.size() < sizeof(T)) raise(PyExc_ValueError, "a ticket or a result needs 16 bytes");
    return span.data<T>();
  }

  void record_on(Call& call, const Handle& nic, QueueObject& object, const nb::tuple& step) {
    Queue& queue = object.queue;
    const Kind kind = kind_of(step);
    if (kind <= Kind::receive) {
      const Request request(call, step, nic);
      const Span local = request.local.only();
      if (request.is_receive) {
        sequence_.receive(queue, local, name_record<ReceiveTicket>(call, field(step, 2), nic));
      } else {
        sequence_.post(queue, request.operation);
      }
      for (const Memory* part : request.local.parts()) {
        named_.push_back(part->owner);
        loans_.emplace_back(request.is_receive ? &object.receives : &object.sends, part->owner);
      }
      return;
    }
    const Timeout timeout = timeout_from(field(step, 1));
    if (kind == Kind::wait_all || kind == Kind::wait_receives) {
      const bool all = kind == Kind::wait_all;
      all ? sequence_.wait_all(queue, timeout) : sequence_.wait_receives(queue, timeout);
      loans_.emplace_back(all ? &object.sends : &object.receives, nullptr);
    } else if (kind == Kind::wait_receive) {
      const auto* ticket = name_record<ReceiveTicket>(call, field(step, 2), nic);
      sequence_.wait(queue, ticket, name_record<Received>(call, field(step, 3), nic), timeout);
    } else {
      const bool consumes = kind == Kind::consume;
      const Signal signal =
          signal_in(name(call, field(step, 2), nic, consumes ? Role::target : Role::source));
      const std::uint64_t value = count_from(field(step, 3), "a signal's value");
      consumes ? sequence_.consume(queue, signal, value, timeout)
               : sequence_.wait(queue, signal, value, timeout);
    }
  }

  void record_own(Call& call, const Handle& nic, const nb::tuple& step) {
    if (kind_of(step) == Kind::wait_sources) {
      sequence_.wait_sources(timeout_from(field(step, 1)));
      return;
    }
    const std::uint64_t value = count_from(field(step, 2), "the value");
    if (kind_of(step) == Kind::set) {
      sequence_.set(signal_in(name(call, field(step, 1), nic, Role::target)), value);
      return;
    }
    CounterObject& counter = call.use(nb::cast<CounterObject&>(field(step, 1)));
    sequence_.add(counter.counter, value);
    named_.push_back(counter.handle());
  }

  Sequence sequence_;
  std::vector<Handle> named_;
  std::vector<std::pair<Queue*, bool>> queues_;   ///< And whether a step needs it connected.
  std::vector<std::pair<Loans*, Handle>> loans_;  ///< In order. One without a region is a wait.
};

struct SequenceObject final : Resource {
  explicit SequenceObject(Handle nic) : Resource("Sequence", Stage::queue, std::move(nic)) {}

  void free() noexcept override {
    if (steps) steps->free();
  }
  bool is_quick() const override { return !parent()->is_closed(); }
  void forget() override { steps.reset(); }

  std::optional<Steps> steps;
  bool compact = true;
};

std::shared_ptr<SequenceObject> make_sequence(NicObject& nic) {
  Call call;
  auto made = adopt(std::make_shared<SequenceObject>(call.use(nic).handle()));
  call.use(*made);
  call.run([&] { made->steps.emplace(nic.nic()); });
  return made;
}

void enqueue_one(QueueObject& queue, nb::handle given, int gpu, const nb::tuple& step) {
  const Stream stream = stream_or_current(given, gpu);
  Call call;
  const Handle& nic = call.use(queue).parent();
  Steps steps(call.use(static_cast<NicObject&>(*nic)).nic());
  steps.record(call, nic, &queue, step);
  steps.enqueue(stream);
}

}  // namespace

void bind_sequence(nb::module_& module) {
  module.def("enqueue", &enqueue_one, nb::arg(), nb::arg().none(), nb::arg(), nb::arg());
  module.def("make_sequence", &make_sequence);
  nb::class_<SequenceObject, Resource>(module, "Sequence")
      .def(
          "record",
          [](SequenceObject& self, QueueObject* queue, const nb::tuple& step) {
            Call call;
            call.use_alone(self);
            self.compact = false;
            self.steps->record(call, self.parent(), queue, step);
          },
          nb::arg().none(), nb::arg())
      .def("enqueue", [](SequenceObject& self, const nb::tuple& stream) {
        Call call;
        call.use_alone(self);
        if (!std::exchange(self.compact, true)) self.steps->compact();
        self.steps->enqueue(Stream(stream));
      });
}

}  // namespace wv::python
