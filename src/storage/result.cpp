#include "warpverbs/storage_result.hpp"

#include <array>
#include <cstddef>

namespace wv {
namespace {

struct IoStatusText {
  const char* name;
  const char* description;
};

constexpr auto kIoStatuses = std::to_array<IoStatusText>({
    {"ok", "every byte was transferred"},
    {"pending", "the request has not ended yet"},
    {"end_of_file", "the file ends before the request does; the count says how much was read"},
    {"no_space",
     "the disk, the quota or the namespace is full, or the file may not grow further; the count "
     "says how much was written"},
    {"read_only", "the file is not open for writing, or its target exports it read-only"},
    {"io_error", "the disk, the file system or the target reported an error; see the code"},
    {"target_lost", "the target has closed the connection or stopped answering; connect again"},
    {"timeout", "the request was not served in time; raise WARPVERBS_TIMEOUT if storage is slow"},
    {"too_large", "a request may have at most 1 TiB, and begin at an offset of at most 2^62"},
    {"invalid_argument", "the request names no open file of this Storage, or no read or write"},
    {"bad_address", "the memory is null, is not mapped, or ends before the request does"},
    {"wrong_gpu", "the memory is on another GPU than this Storage serves; make one for each GPU"},
    {"gpu_error", "CUDA could not pin or copy memory; an earlier kernel may have faulted"},
    {"closed", "the file was closed, or the batch destroyed, before the request ran"},
});
static_assert(kIoStatuses.size() == static_cast<std::size_t>(IoStatus::closed) + 1);

IoStatusText text_of(IoStatus status) {
  const auto index = static_cast<std::size_t>(status);
  return index < kIoStatuses.size() ? kIoStatuses[index]
                                    : IoStatusText{"unknown", "there is no such status"};
}

}  // namespace

const char* to_string(IoStatus status) noexcept { return text_of(status).name; }
const char* describe(IoStatus status) noexcept { return text_of(status).description; }

const char* to_string(IoRoute route) noexcept {
  constexpr std::array kNames{"none", "cufile", "io_uring", "threads", "nvme_of"};
  const auto index = static_cast<std::size_t>(route);
  return index < kNames.size() ? kNames[index] : "unknown";
}

}  // namespace wv
