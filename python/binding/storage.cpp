// Files and remote namespaces.
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <set>
#include <string>

#include "files.hpp"
#include "warpverbs/storage_device.hpp"

namespace wv::python {
namespace {

struct StorageObject final : Resource {
  StorageObject() : Resource("Storage", Stage::memory, nullptr) {}
  void shut() noexcept override { storage.reset(); }

  std::optional<Storage> storage;
};

struct BatchObject final : Resource {
  BatchObject(Handle storage, nb::object kept)
      : Resource("IoBatch", Stage::queue, std::move(storage)), arrays(std::move(kept)) {}

  /// Destroying a batch drops the requests that have not begun, so it waits until it is hurried.
  void shut() noexcept override {
    if (!batch) return;
    while (batch->wait(Timeout::seconds(0.02)) == IoStatus::pending &&
           !Interruption::is_requested()) {
    }
    if (!has_ended && !is_private) {
      unseen_failures =
          std::ranges::count_if(writes, [this](std::size_t at) { return !batch->result(at).ok(); });
    }
    batch.reset();
  }
  bool is_quick() const override { return has_ended && !parent()->is_closed(); }
  bool is_working_on(const Chosen& chosen) override {
    return std::ranges::any_of(files, chosen, &Handle::get) &&
           (is_closed() || batch->wait(Timeout::seconds(0)) == IoStatus::pending);
  }
  void forget() override {
    const nb::object dropped = std::move(arrays);
    const std::vector<Handle> released = std::move(files);
    if (unseen_failures == 0) return;
    const std::string text = std::to_string(unseen_failures) + " of an IoBatch's " +
                             std::to_string(writes.size()) +
                             " writes failed or were cut short; call its wait() to learn why";
    if (PyErr_WarnEx(PyExc_RuntimeWarning, text.c_str(), 1) != 0) PyErr_WriteUnraisable(nullptr);
  }

  std::optional<IoBatch> batch;
  nb::object arrays;
  std::vector<Handle> files;  ///< Empty until there is a batch.
  std::vector<std::size_t> writes;
  std::ptrdiff_t unseen_failures = 0;
  bool has_ended = false;
  bool is_private = false;  ///< To a call that blocks.
};

std::shared_ptr<StorageObject> open_storage(nb::handle threads, nb::handle piece,
                                            const nb::dict& changes) {
  sweep();
  const StorageOptions options{
      static_cast<std::uint32_t>(count_from(threads, "threads", kMaxStorageThreads)),
      static_cast<std::uint32_t>(count_from(piece, "piece_size", UINT32_MAX)),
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

/// Each of `requests` is (file, kind, array, offset).
std::shared_ptr<BatchObject> submit(StorageObject& self, const nb::list& requests) {
  sweep();
  std::vector<Handle> files;
  std::vector<IoRequest> entries;
  std::vector<std::size_t> writes;
  std::set<int> gpus;
  nb::list arrays;
  Call call;
  call.use(self);
  for (const nb::handle each : requests) {
    const auto fields = nb::cast<nb::tuple>(each);
    const IoKind kind{nb::cast<std::uint8_t>(field(fields, 1))};
    const View view = hold_for(kind, field(fields, 2));
    const std::uint64_t offset = offset_from(field(fields, 3));
    auto& file = nb::cast<FileObject&>(field(fields, 0));
    file.require_open();
    if (file.parent().get() != &self) raise(PyExc_ValueError, "a file belongs to another Storage");
    if (files.empty() || files.back().get() != &file) files.push_back(file.handle());
    if (kind == IoKind::write) writes.push_back(entries.size());
    entries.push_back({&*file.file, kind, view.data(), view.size, offset});
    arrays.append(view.owner);
    gpus.insert(view.gpu);
  }
  call.use_all(files);
  for (const Handle& file : files) static_cast<FileObject&>(*file).finish_interrupted(call);
  for (const int gpu : gpus) settle(call, gpu);
  auto made = adopt(std::make_shared<BatchObject>(self.handle(), std::move(arrays)));
  made->writes = std::move(writes);
  Call inner;  // It ends before `made` can.
  inner.use(*made);
  inner.run([&] { made->batch = self.storage->submit(entries); });
  made->files = files;
  return made;
}

/// Returns whether it has ended, and raises for its first failure.
bool wait_for_batch(BatchObject& self, double seconds, Resource* for_whom) {
  Call call;
  const IoBatch& batch = *call.use(self).batch;
  self.is_private = for_whom != nullptr;
  if (self.is_private) call.use(*for_whom);
  IoStatus status = IoStatus::pending;
  self.has_ended = call.run_in_slices(
      seconds, [&](Timeout slice) { return (status = batch.wait(slice)) != IoStatus::pending; });
  for (std::size_t at = 0; self.has_ended && status != IoStatus::ok && at < batch.size(); ++at) {
    require_done(batch.result(at), batch.size() == 1 ? "" : "request " + std::to_string(at) + ": ");
  }
  return self.has_ended;
}

/// On this thread, where it cannot be interrupted. Returns false for an array that is too long.
bool transfer_here(FileObject& self, std::uint8_t number, nb::handle array, nb::handle offset,
                   std::uint64_t longest) {
  const IoKind kind{number};
  Call call;
  const File& file = *call.use(self).file;
  const View view = hold_for(kind, array);
  const std::uint64_t start = offset_from(offset);
  if (view.size > longest) return false;
  self.finish_interrupted(call);
  settle(call, view.gpu);
  require_done(call.run([&] {
    return kind == IoKind::read ? file.read(view.data(), view.size, start)
                                : file.write(view.data(), view.size, start);
  }));
  return true;
}

void bind_file(nb::module_& module) {
  nb::class_<FileObject, Resource>(module, "File")
      .def("transfer", &transfer_here, nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg())
      .def("note_interrupted",
           [](FileObject& self, BatchObject& batch) {
             if (!self.is_closed()) self.interrupted.push_back(batch.handle());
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
      .def("device", [](FileObject& self) {
        Call call;
        const File& file = *call.use(self).file;
        return bytes_of(call.run([&file] { return file.device(); }));
      });
}

}  // namespace

void bind_storage(nb::module_& module) {
  module.def("open_storage", &open_storage);
  bind_file(module);
  bind_stream_file(module);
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
