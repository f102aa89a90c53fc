// A file's requests in stream order.
#include <nanobind/stl/shared_ptr.h>

#include <deque>
#include <string>

#include "files.hpp"

namespace wv::python {
namespace {

struct StreamRequest {
  const IoResult& result() const {
    if (block->is_inherited()) block->require_open();  // Its memory is not mapped.
    return *place;
  }

  Handle block;
  IoResult* place;
};

class FileOnStream {
 public:
  /// With None for a stream, it follows the current one.
  FileOnStream(FileObject& file, int gpu, nb::object stream)
      : file_(std::static_pointer_cast<FileObject>(file.handle())),
        gpu_(gpu),
        stream_(std::move(stream)) {}

  StreamRequest enqueue(std::uint8_t number, nb::handle array, nb::handle offset,
                        nb::handle timeout) {
    const IoKind kind{number};
    Call call;
    const File& file = *call.use(*file_).file;
    file_->finish_interrupted(call);
    const View view = hold_for(kind, array);
    if (view.gpu >= 0 && view.gpu != gpu_) {
      raise(PyExc_ValueError, "wrong device: the array is not on GPU " + std::to_string(gpu_));
    }
    const std::uint64_t start = offset_from(offset);
    const Timeout limit = timeout_from(timeout);
    const Stream stream = stream_or_current(stream_, gpu_);
    StreamRequest request = next_request(call);
    keep_for(stream, {file_, request.block, view.size != 0 ? keeper_.keep(view) : file_});
    call.run([&] {
      const StreamFile on = file.on(stream.handle);
      if (kind == IoKind::flush) return on.flush(request.place, limit);
      kind == IoKind::read ? on.read(view.data(), view.size, start, request.place, limit)
                           : on.write(view.data(), view.size, start, request.place, limit);
    });
    while (!unchecked_.empty() && unchecked_.front().result().ok()) unchecked_.pop_front();
    unchecked_.push_back(request);
    return request;
  }

  void synchronize() {
    Call call;
    call.use(*file_);
    python::synchronize(call, stream_or_current(stream_, gpu_));
    while (!unchecked_.empty()) {
      const IoResult result = unchecked_.front().result();
      unchecked_.pop_front();
      if (result.status != IoStatus::pending) require_done(result);
    }
  }

 private:
  /// Results share a block, since letting one go costs the stream an event.
  StreamRequest next_request(Call& call) {
    constexpr std::size_t kBlockSize = 4096;
    if (unused_.span.size() < sizeof(IoResult)) unused_ = borrow_pinned(call, gpu_, kBlockSize);
    IoResult* place = std::construct_at(unused_.span.data<IoResult>());
    unused_.span = unused_.span.subspan(sizeof(IoResult));
    return {unused_.owner, place};
  }

  std::shared_ptr<FileObject> file_;
  int gpu_;
  nb::object stream_;
  Keeper keeper_;
  Memory unused_;
  std::deque<StreamRequest> unchecked_;
};

}  // namespace

void bind_stream_file(nb::module_& module) {
  nb::class_<StreamRequest>(
      module, "StreamRequest",
      "How a request on a stream, or its latest replay, ended. Ask after synchronising.")
      .def_prop_ro(
          "status", [](const StreamRequest& self) { return to_string(self.result().status); },
          R"(It is "pending", "ok", or the failure.)")
      .def(
          "check", [](const StreamRequest& self) { require_done(self.result()); },
          "Raises unless it has ended well.");
  nb::class_<FileOnStream>(module, "StreamFile")
      .def(nb::init<FileObject&, int, nb::object>(), nb::arg(), nb::arg(), nb::arg().none())
      .def("enqueue", &FileOnStream::enqueue, nb::arg(), nb::arg().none(), nb::arg().none(),
           nb::arg().none())
      .def("synchronize", &FileOnStream::synchronize);
}

}  // namespace wv::python
