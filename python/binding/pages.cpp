// Transfers by a group of queues.
#include <algorithm>
#include <cstring>
#include <string>

#include "arguments.hpp"

namespace wv::python {
namespace {

constexpr std::size_t kQueuesInLaunch = 12;

View view_of_pages(nb::handle given) {
  static constinit PackageFunction packed("warpverbs._group", "packed");
  PyObject* object = given.ptr();
  const bool is_listed = PyList_Check(object) || PyTuple_Check(object) || PyRange_Check(object);
  View view = view_of(is_listed ? packed(given) : given, Role::source);
  if (is_listed) view.element = detail::Element::int64;
  if (view.element != detail::Element::int32 && view.element != detail::Element::int64) {
    raise(PyExc_TypeError,
          "page indices must be a list, or an array of int32 or int64, not " + dtype_name(given));
  }
  return view;
}

/// Page numbers, and what keeps them where they will be read.
class Indices {
 public:
  explicit Indices(nb::handle given)
      : view_(view_of_pages(given)), width_(view_.element == detail::Element::int32 ? 4 : 8) {
    if (view_.size != 0 && view_.address % width_ != 0) {
      raise(PyExc_ValueError, "page indices must be aligned to their size");
    }
    if (get().size() > kMaxPages) {
      raise(PyExc_ValueError, "one call moves at most " + std::to_string(kMaxPages) +
                                  " pages, not " + std::to_string(get().size()));
    }
    if (gpu() >= 0) return;
    // Another thread may change or move them once they have been checked.
    copy_.assign(view_.data<std::byte>(), view_.data<std::byte>() + view_.size);
    view_.address = reinterpret_cast<std::uint64_t>(copy_.data());
  }

  int gpu() const { return view_.gpu; }
  PageIndices get() const {
    return width_ == 4 ? PageIndices(view_.data<std::int32_t>(), view_.size / 4)
                       : PageIndices(view_.data<std::int64_t>(), view_.size / 8);
  }

  /// Those on the host are checked, and those on the GPU left to the stream.
  void give_to(Call& call, const Stream& stream, Keeper& keeper, std::vector<Handle>& named) {
    if (view_.size == 0) return;
    if (gpu() < 0) {
      const Memory pinned = borrow_pinned(call, stream.gpu, view_.size);
      std::memcpy(pinned.span.data(), view_.data(), view_.size);
      move_to(pinned);
    }
    named.push_back(pinned_ ? pinned_ : keeper.keep(view_));
  }

  void fetch(Call& call, const Stream& stream, Keeper& keeper) {
    if (gpu() < 0) return;
    const Memory pinned = borrow_pinned(call, stream.gpu, view_.size);
    keep_for(stream, {keeper.keep(view_), pinned.owner});
    start_download(stream, pinned.span.data(), view_.address, view_.size);
    synchronize(call, stream);
    move_to(pinned);
  }

  void require_below(std::uint64_t pages, const char* side) const {
    const PageIndices indices = get();
    for (std::uint64_t at = 0; gpu() < 0 && at < indices.size(); ++at) {
      if (static_cast<std::uint64_t>(indices[at]) < pages) continue;
      raise(PyExc_IndexError, "out of bounds: page " + std::to_string(indices[at]) + " of the " +
                                  side + " memory, which has " + std::to_string(pages));
    }
  }

 private:
  void move_to(const Memory& pinned) {
    pinned_ = pinned.owner;
    view_.address = pinned.span.address();
    view_.gpu = -1;
  }

  View view_;
  std::uint64_t width_;
  std::vector<std::byte> copy_;
  Handle pinned_;
};

/// Unless it is given, a page is a row of the array.
std::uint64_t page_size_from(nb::handle given, nb::handle local, std::uint64_t local_size) {
  static const nb::handle array_name = PyUnicode_InternFromString("_array");
  static const nb::handle shape_name = PyUnicode_InternFromString("shape");
  if (!given.is_none()) {
    const std::uint64_t size = count_from(given, "page_bytes", kMaxMessageSize);
    if (size == 0) raise(PyExc_ValueError, "page_bytes must be 1 or more");
    return size;
  }
  const nb::object array = nb::isinstance<Memory>(local)
                               ? nb::getattr(local, array_name, nb::none())
                               : nb::borrow(local);
  const nb::object shape = nb::getattr(array, shape_name, nb::none());
  const std::uint64_t rows =
      shape.is_none() || nb::len(shape) < 2 ? 0 : count_from(shape[0], "rows");
  if (rows == 0 || local_size < rows) {
    raise(PyExc_ValueError, "give page_bytes, or an array whose first dimension counts its pages");
  }
  if (local_size / rows > kMaxMessageSize) {
    raise(PyExc_ValueError, "a page has at most 2 GiB, and a row of this array has more");
  }
  return local_size / rows;
}

class Group {
 public:
  /// Its calls block.
  explicit Group(const nb::tuple& members) {
    Call call;
    std::vector<Queue*> queues;
    for (const nb::handle member : members) {
      QueueObject& object = call.use(nb::cast<QueueObject&>(member));
      members_.push_back(std::static_pointer_cast<QueueObject>(object.handle()));
      queues.push_back(&object.queue);
    }
    group_.emplace(queues);
    nic_ = members_.front()->parent();
  }

  /// Its calls go on that stream, or with None on the current one.
  Group on(nb::object stream, int gpu) const {
    Call call;
    for (const auto& member : members_) call.use(*member);
    call.run([this] { group_->prepare(); });
    Group other = *this;
    other.stream_ = std::move(stream);
    other.gpu_ = gpu;
    other.keepers_ = {};
    return other;
  }

  void transfer_pages(std::uint8_t kind, nb::handle memory, nb::handle remote, nb::handle own_pages,
                      nb::handle their_pages, nb::handle page_bytes, nb::handle then_add,
                      nb::handle then_set) {
    Call call;
    begin(call);
    PageOperation operation;
    operation.kind = OperationKind{kind};
    const Memory local = span_from(call, memory, nic_, role_in(operation.kind));
    operation.local = local.span;
    operation.remote = remote_from(remote, "the peer's memory");
    operation.page_size = page_size_from(page_bytes, memory, local.span.size());
    operation.extras = signal_from(then_add, then_set);
    Indices own(own_pages);
    Indices theirs(their_pages);
    if (own.get().size() != theirs.get().size()) {
      raise(PyExc_ValueError, "there are " + std::to_string(own.get().size()) +
                                  " local pages and " + std::to_string(theirs.get().size()) +
                                  " remote ones");
    }
    const int gpu = std::max({gpu_for(local), own.gpu(), theirs.gpu()});
    for (const int other : {gpu_for(local), own.gpu(), theirs.gpu()}) {
      if (other < 0 || other == gpu) continue;
      raise(PyExc_ValueError, "wrong device: the pages and their indices are on GPUs " +
                                  std::to_string(other) + " and " + std::to_string(gpu));
    }
    run(call, operation, local, gpu, [&](const Stream* stream, std::vector<Handle>& named) {
      if (blocks() && stream != nullptr) {
        own.fetch(call, *stream, keepers_[0]);
        theirs.fetch(call, *stream, keepers_[1]);
      } else if (stream != nullptr) {
        own.give_to(call, *stream, keepers_[0], named);
        theirs.give_to(call, *stream, keepers_[1], named);
      }
      own.require_below(local.span.size() / operation.page_size, "local");
      theirs.require_below(operation.remote.size() / operation.page_size, "remote");
      operation.local_pages = own.get();
      operation.remote_pages = theirs.get();
    });
  }

  void transfer(std::uint8_t kind, nb::handle memory, nb::handle remote, nb::handle then_add,
                nb::handle then_set) {
    Call call;
    begin(call);
    const Memory local = span_from(call, memory, nic_, role_in(OperationKind{kind}));
    const Operation operation = detail::make_operation(OperationKind{kind}, local.span,
                                                       remote_from(remote, "the peer's memory"),
                                                       signal_from(then_add, then_set));
    if (std::min(operation.local.size(), operation.remote.size()) < operation.size()) {
      raise_too_short(operation);
    }
    run(call, operation, local, gpu_for(local), [](const Stream*, std::vector<Handle>&) {});
  }

  void wait(bool consumes, nb::handle word, nb::handle number, nb::handle timeout) {
    Call call;
    begin(call);
    const Memory memory = span_from(call, word, nic_, consumes ? Role::target : Role::source);
    const Signal signal = signal_in(memory);
    const std::uint64_t value = count_from(number, "a signal's value");
    const Timeout limit = timeout_from(timeout);
    Sequence waits(call.use(static_cast<NicObject&>(*nic_)).nic());
    try {
      // A launch polls the lanes of the queues that it names, as these waits for nothing do.
      for (std::size_t at = 1; at < std::min(members_.size(), kQueuesInLaunch); ++at) {
        waits.wait(members_[at]->queue, signal, 0);
      }
      Queue& first = members_.front()->queue;
      consumes ? waits.consume(first, signal, value, limit)
               : waits.wait(first, signal, value, limit);
    } catch (const Error& error) {
      raise(PyExc_ValueError, error.what());
    }
    const Stream stream = stream_or_current(stream_, gpu_);
    keep_for(stream, names_with(memory));
    call.run([&] { waits.enqueue(stream.handle); });
  }

  /// Of the failure that caused the others.
  Status status() const {
    Status first = Status::ok;
    for (const auto& member : members_) {
      const Status own = member->is_closed() ? Status::closed : member->queue.status();
      if (own != Status::ok && own != Status::stream_aborted) return own;
      if (own != Status::ok) first = own;
    }
    return first;
  }

  void check(Call& call) const {
    for (const auto& member : members_) call.use(*member);
    call.require(status());
  }

 private:
  bool blocks() const { return gpu_ < 0; }

  int gpu_for(const Memory& local) const {
    if (!blocks() || local.span.kind() != MemoryKind::gpu) return gpu_;
    return static_cast<NicObject&>(*nic_).gpu();
  }

  std::vector<Handle> names_with(const Memory& memory) const {
    std::vector<Handle> named;
    named.reserve(members_.size() + 3);
    named.assign(members_.begin(), members_.end());
    named.push_back(memory.owner);
    return named;
  }

  /// Pages of an interrupted transfer must not land on top of those of a later one.
  void begin(Call& call) {
    check(call);
    for (const auto& member : members_) {
      if (!member->interrupted.empty()) wait_all(call, *member, {});
    }
  }

  /// `complete` gets the stream, if there is one, and may add to what that keeps.
  template <class AnyOperation, class Complete>
  void run(Call& call, const AnyOperation& operation, const Memory& local, int gpu,
           const Complete& complete) {
    std::optional<Stream> stream;
    if (gpu >= 0) stream = stream_or_current(stream_, gpu);
    if (blocks() && stream) synchronize(call, *stream);
    std::vector<Handle> named = blocks() ? std::vector<Handle>() : names_with(local);
    complete(stream ? &*stream : nullptr, named);
    if (!blocks()) {
      keep_for(stream.value(), named);
      call.run([&] { group_->transfer(stream->handle, operation); });
      return;
    }
    try {
      call.require(call.run([&] { return group_->transfer(operation); }));
    } catch (const nb::python_error&) {
      for (const auto& member : members_) {
        if (member->queue.status() == Status::ok) member->interrupted.push_back(local.owner);
      }
      throw;
    }
  }

  std::vector<std::shared_ptr<QueueObject>> members_;
  std::optional<QueueGroup> group_;
  Handle nic_;
  nb::object stream_ = nb::none();
  int gpu_ = -1;  ///< Of its stream.
  std::array<Keeper, 2> keepers_;
};

}  // namespace

void bind_pages(nb::module_& module) {
  const auto any = nb::arg().none();
  nb::class_<Group>(module, "Group")
      .def(nb::init<const nb::tuple&>())
      .def("on", &Group::on, any, nb::arg())
      .def("transfer_pages", &Group::transfer_pages, nb::arg(), any, any, any, any, any, any, any)
      .def("transfer", &Group::transfer, nb::arg(), any, any, any, any)
      .def("wait", &Group::wait, nb::arg(), any, any, any)
      .def("status", [](const Group& self) { return to_string(self.status()); })
      .def("check", [](const Group& self) {
        Call call;
        self.check(call);
      });
}

}  // namespace wv::python
