// Paged transfers.
#include <cstring>
#include <string>

#include "arguments.hpp"

namespace wv::python {
namespace {

/// Page numbers where they will be read: by the stream, or else by this thread.
class Indices {
 public:
  /// From (span, element size, whether it is on the GPU). Those on the host are checked.
  Indices(Call& call, nb::handle given, const std::optional<Stream>& stream, bool for_stream,
          std::uint64_t pages, const char* side) {
    const auto fields = nb::cast<nb::tuple>(given);
    memory_ = nb::cast<const Memory&>(field(fields, 0));
    width_ = nb::cast<std::size_t>(field(fields, 1));
    const bool on_gpu = nb::cast<bool>(field(fields, 2));
    if (get().size() > kMaxPages) {
      raise(PyExc_ValueError, "one call moves at most " + std::to_string(kMaxPages) +
                                  " pages, not " + std::to_string(get().size()));
    }
    if (get().size() == 0 || (on_gpu && for_stream)) return;
    if (on_gpu || for_stream) move_to_pinned(call, stream.value(), on_gpu);
    const PageIndices indices = get();
    for (std::uint64_t at = 0; at < indices.size(); ++at) {
      if (static_cast<std::uint64_t>(indices[at]) < pages) continue;
      raise(PyExc_IndexError, "out of bounds: page " + std::to_string(indices[at]) + " of the " +
                                  side + " memory, which has " + std::to_string(pages));
    }
  }

  PageIndices get() const {
    const Span& span = memory_.span;
    return width_ == 4 ? PageIndices(span.data<std::int32_t>(), span.size() / 4)
                       : PageIndices(span.data<std::int64_t>(), span.size() / 8);
  }
  const Handle& owner() const { return memory_.owner; }

 private:
  void move_to_pinned(Call& call, const Stream& stream, bool from_gpu) {
    const Span from = memory_.span;
    Memory pinned = borrow_pinned(call, stream.gpu, from.size());
    if (from_gpu) {
      keep_for(stream, {memory_.owner, pinned.owner});
      start_download(stream, pinned.span.data(), from.address(), from.size());
      synchronize(call, stream);
    } else {
      std::memcpy(pinned.span.data(), from.data(), from.size());
    }
    memory_ = std::move(pinned);
  }

  Memory memory_;
  std::size_t width_;
};

void prepare_group(const nb::tuple& members) {
  Call call;
  std::vector<Queue*> queues;
  for (const nb::handle member : members) {
    queues.push_back(&call.use(nb::cast<QueueObject&>(member)).queue);
  }
  call.run([&] { QueueGroup(queues).prepare(); });
}

/// From (kind, local, remote, local pages, remote pages, page size, then_add, then_set).
/// Unless it is `for_stream` it blocks, after waiting for the stream if there is one.
void transfer_pages(const nb::tuple& members, const nb::tuple& step, nb::handle on,
                    bool for_stream) {
  Call call;
  std::vector<QueueObject*> objects;
  std::vector<Queue*> queues;
  for (const nb::handle member : members) {
    objects.push_back(&call.use(nb::cast<QueueObject&>(member)));
    queues.push_back(&objects.back()->queue);
    call.require(queues.back()->status());
  }
  const QueueGroup group(queues);
  PageOperation operation;
  operation.kind = static_cast<OperationKind>(kind_of(step));
  const Memory& local =
      memory_from(call, field(step, 1), objects.front()->parent(),
                  operation.kind == OperationKind::write ? Role::source : Role::target);
  operation.local = local.span;
  operation.remote = remote_from(field(step, 2), "the peer's memory");
  const std::uint64_t size = count_from(field(step, 5), "page_bytes", kMaxMessageSize);
  if (size == 0) raise(PyExc_ValueError, "page_bytes must be 1 or more");
  operation.page_size = size;
  std::optional<Stream> stream;
  if (!on.is_none()) stream.emplace(nb::cast<nb::tuple>(on));
  if (stream && !for_stream) synchronize(call, *stream);
  const Indices own(call, field(step, 3), stream, for_stream, local.span.size() / size, "local");
  const Indices theirs(call, field(step, 4), stream, for_stream, operation.remote.size() / size,
                       "remote");
  operation.local_pages = own.get();
  operation.remote_pages = theirs.get();
  if (operation.local_pages.size() != operation.remote_pages.size()) {
    raise(PyExc_ValueError, "there are " + std::to_string(operation.local_pages.size()) +
                                " local pages and " +
                                std::to_string(operation.remote_pages.size()) + " remote ones");
  }
  operation.extras = signal_from(field(step, 6), field(step, 7));

  if (!for_stream) {
    call.require(call.run([&] { return group.transfer(operation); }));
    return;
  }
  std::vector<Handle> named{local.owner, own.owner(), theirs.owner()};
  for (const QueueObject* object : objects) named.push_back(object->handle());
  keep_for(stream.value(), named);
  call.run([&] { group.transfer(stream->handle, operation); });
}

}  // namespace

void bind_pages(nb::module_& module) {
  module.def("prepare_group", &prepare_group);
  module.def("transfer_pages", &transfer_pages, nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
}

}  // namespace wv::python
