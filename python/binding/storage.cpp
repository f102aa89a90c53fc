// Files and remote namespaces.
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>

#include <string>

#include "arguments.hpp"
#include "warpverbs/storage.hpp"
#include "warpverbs/storage_device.hpp"

namespace wv::python {
namespace {

struct StorageObject final : Resource {
  StorageObject() : Resource("Storage", Stage::memory, nullptr) {}
  void shut() noexcept override { storage.reset(); }

  std::optional<Storage> storage;
};

struct FileObject final : Resource {
  FileObject(Handle storage, File made)
      : Resource("File", Stage::memory, std::move(storage)), file(std::move(made)) {}
  void free() noexcept override { file.reset(); }

  std::optional<File> file;
};

struct BatchObject final : Resource {
  BatchObject(Handle storage, nb::object kept)
      : Resource("IoBatch", Stage::queue, std::move(storage)), arrays(std::move(kept)) {}
  void shut() noexcept override { batch.reset(); }
  bool is_quick() const override { return has_ended && !parent()->is_closed(); }
  void forget() override { const nb::object dropped = std::move(arrays); }

  std::optional<IoBatch> batch;
  nb::object arrays;
  bool has_ended = false;
};

void require_done(const IoResult& result, const std::string& which = "") {
  if (result.ok()) return;
  const std::string code = result.code == 0 ? "" : ", code " + std::to_string(result.code);
  raise_status(to_string(result.status), which + to_string(result.status) + " after " +
                                             std::to_string(result.bytes) + " bytes" + code + ": " +
                                             describe(result.status));
}

/// From (kind, address, nbytes, offset).
IoRequest request_from(const File& file, const nb::tuple& fields) {
  return {&file, IoKind{nb::cast<std::uint8_t>(field(fields, 0))},
          detail::at_address(nb::cast<std::uint64_t>(field(fields, 1))),
          count_from(field(fields, 2), "a request's size", kMaxIoSize),
          count_from(field(fields, 3), "offset", kMaxIoOffset)};
}

std::shared_ptr<StorageObject> open_storage(nb::handle threads, nb::handle piece,
                                            const nb::dict& changes) {
  sweep();
  const StorageOptions options{
      static_cast<std::uint32_t>(count_from(threads, "threads", kMaxStorageThreads)),
      static_cast<std::uint32_t>(count_from(piece, "piece_bytes", UINT32_MAX)),
      settings_from(changes)};
  const auto made = std::make_shared<StorageObject>();
  Call().run([&] { made->storage.emplace(options); });
  return adopt(made);
}

template <class Open>
std::shared_ptr<FileObject> make_file(StorageObject& self, const Open& open) {
  Call call;
  File file = call.run_aside([storage = *call.use(self).storage, open] { return open(storage); });
  return adopt(std::make_shared<FileObject>(self.handle(), std::move(file)));
}

/// Each of `requests` is (file, request). They are under way for as long as `arrays` is kept.
std::shared_ptr<BatchObject> submit(StorageObject& self, const nb::list& requests,
                                    nb::object arrays) {
  sweep();
  std::vector<Handle> files;
  std::vector<IoRequest> entries;
  Call call;
  call.use(self);
  for (const nb::handle each : requests) {
    auto& file = nb::cast<FileObject&>(each[0]);
    file.require_open();
    if (file.parent().get() != &self) raise(PyExc_ValueError, "a file belongs to another Storage");
    if (files.empty() || files.back().get() != &file) files.push_back(file.handle());
    entries.push_back(request_from(*file.file, nb::cast<nb::tuple>(each[1])));
  }
  call.use_all(files);
  auto made = adopt(std::make_shared<BatchObject>(self.handle(), std::move(arrays)));
  Call inner;  // It ends before `made` can.
  inner.use(*made);
  inner.run([&] { made->batch = self.storage->submit(entries); });
  return made;
}

/// Returns whether it has ended, and raises for its first failure.
bool wait_for_batch(BatchObject& self, double seconds, Resource* for_whom) {
  Call call;
  const IoBatch& batch = *call.use(self).batch;
  if (for_whom != nullptr) call.use(*for_whom);
  IoStatus status = IoStatus::pending;
  self.has_ended = call.run_in_slices(
      seconds, [&](Timeout slice) { return (status = batch.wait(slice)) != IoStatus::pending; });
  for (std::size_t at = 0; self.has_ended && status != IoStatus::ok && at < batch.size(); ++at) {
    require_done(batch.result(at), batch.size() == 1 ? "" : "request " + std::to_string(at) + ": ");
  }
  return self.has_ended;
}

/// Returns the pinned memory that gets its result.
Memory enqueue_request(FileObject& self, const nb::tuple& fields, const Memory* array,
                       nb::handle timeout, const nb::tuple& on) {
  Call call;
  const File& file = *call.use(self).file;
  const IoRequest request = request_from(file, fields);
  const Timeout limit = timeout_from(timeout);
  const Stream stream(on);
  Memory memory = borrow_pinned(call, stream.gpu, sizeof(IoResult));
  IoResult* result = std::construct_at(memory.span.data<IoResult>());
  keep_for(stream, {self.handle(), memory.owner, array != nullptr ? array->owner : memory.owner});
  call.run([&] {
    const StreamFile queue = file.on(stream.handle);
    if (request.kind == IoKind::flush) return queue.flush(result, limit);
    request.kind == IoKind::read
        ? queue.read(request.memory, request.size, request.offset, result, limit)
        : queue.write(request.memory, request.size, request.offset, result, limit);
  });
  return memory;
}

void bind_file(nb::module_& module) {
  nb::class_<FileObject, Resource>(module, "File")
      .def("transfer",
           [](FileObject& self, const nb::tuple& fields) {
             Call call;
             const File& file = *call.use(self).file;
             const IoRequest request = request_from(file, fields);
             require_done(call.run([&] {
               return request.kind == IoKind::read
                          ? file.read(request.memory, request.size, request.offset)
                          : file.write(request.memory, request.size, request.offset);
             }));
           })
      .def("flush",
           [](FileObject& self) {
             Call call;
             require_done(call.run_aside([file = *call.use(self).file] { return file.flush(); }));
           })
      .def("size", [](FileObject& self) { return Call().use(self).file->size(); })
      .def("info",
           [](FileObject& self) {
             const FileInfo info = Call().use(self).file->info();
             return nb::make_tuple(nb::bytes(info.name.c_str()), info.writable, info.direct,
                                   to_string(info.route), to_string(info.gpu_route), info.reason,
                                   info.block_size, info.queues);
           })
      .def("device",
           [](FileObject& self) {
             Call call;
             const File& file = *call.use(self).file;
             return bytes_of(call.run([&file] { return file.device(); }));
           })
      .def("enqueue", &enqueue_request, nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg());
}

}  // namespace

void bind_storage(nb::module_& module) {
  module.def("open_storage", &open_storage);
  module.def("io_status", [](const Memory& result, bool required) {
    if (result.owner->is_inherited()) result.owner->require_open();  // Its memory is not mapped.
    if (required) require_done(*result.span.data<IoResult>());
    return to_string(result.span.data<IoResult>()->status);
  });
  bind_file(module);
  nb::class_<BatchObject, Resource>(module, "IoBatch")
      .def("wait", &wait_for_batch, nb::arg(), nb::arg().none());
  nb::class_<StorageObject, Resource>(module, "Storage")
      .def("open",
           [](StorageObject& self, const nb::bytes& path, std::uint8_t mode, bool direct,
              std::uint8_t route) {
             FileOptions options{FileMode{mode}, direct};
             if (route != 0) options.route = IoRoute{route};
             return make_file(self, [name = std::string(path.c_str()), options](
                                        const Storage& own) { return own.open(name, options); });
           })
      .def("connect",
           [](StorageObject& self, const std::string& address, const std::string& nqn,
              nb::handle number, bool writable, nb::handle queues, const std::string& host_nqn) {
             const RemoteOptions options{
                 nqn.empty() ? kDefaultNqn : nqn,
                 static_cast<std::uint32_t>(count_from(number, "namespace_id", UINT32_MAX)),
                 writable,
                 static_cast<std::uint32_t>(count_from(queues, "queues", kMaxRemoteQueues)),
                 host_nqn};
             return make_file(self,
                              [=](const Storage& own) { return own.connect(address, options); });
           })
      .def("submit", &submit);
}

}  // namespace wv::python
