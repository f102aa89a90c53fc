// What requests from the host and on streams share.
#pragma once

#include <algorithm>
#include <limits>
#include <optional>
#include <string>

#include "arguments.hpp"
#include "warpverbs/storage.hpp"

namespace wv::python {

struct FileObject final : Resource {
  FileObject(Handle storage, File made)
      : Resource("File", Stage::memory, std::move(storage)), file(std::move(made)) {}
  void free() noexcept override { file.reset(); }
  void forget() override { std::exchange(interrupted, {}); }

  /// What an interrupted call had begun must not land on top of a later request.
  void finish_interrupted(Call& call) {
    if (interrupted.empty()) return;
    const auto is_over = [](const Handle& batch) {
      return !batch->works_on([](const Resource* /*any*/) { return true; });
    };
    call.wait_until([&] { return std::ranges::all_of(interrupted, is_over); },
                    std::numeric_limits<double>::infinity());
    call.raise_if_interrupted();
    std::exchange(interrupted, {});
  }

  std::optional<File> file;
  std::vector<Handle> interrupted;  ///< Batches.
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
