// What requests from the host and on streams share.
#pragma once

#include <optional>
#include <string>

#include "arguments.hpp"
#include "warpverbs/storage.hpp"

namespace wv::python {

struct FileObject final : Resource {
  FileObject(Handle storage, File made)
      : Resource("File", Stage::memory, std::move(storage)), file(std::move(made)) {}
  void free() noexcept override { file.reset(); }

  std::optional<File> file;
};

inline View hold_for(IoKind kind, nb::handle array) {
  View view = hold(array, kind == IoKind::read ? Role::target : Role::source);
  if (view.size > kMaxIoSize) raise(PyExc_ValueError, "a request moves at most 1 TiB");
  return view;
}

inline std::uint64_t offset_from(nb::handle offset) {
  return count_from(offset, "offset", kMaxIoOffset);
}

inline void require_done(const IoResult& result, const std::string& which = "") {
  if (result.ok()) return;
  const std::string code = result.code == 0 ? "" : ", code " + std::to_string(result.code);
  raise_status(to_string(result.status), which + to_string(result.status) + " after " +
                                             std::to_string(result.bytes) + " bytes" + code + ": " +
                                             describe(result.status));
}

void bind_stream_file(nb::module_& module);

}  // namespace wv::python
