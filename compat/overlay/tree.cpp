#include "overlay/tree.hpp"

#include <dlfcn.h>
#include <endian.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <string_view>

#include "ibverbs/private.h"

// Looked up when needed, so that this library loads without libibverbs.
#define WV_VERB(name) reinterpret_cast<decltype(&(name))>(::dlsym(RTLD_DEFAULT, #name))

namespace wv::overlay {
namespace {

using std::string_view;

// wv0, opened for one question.
class Device {
 public:
  Device() {
    if (WV_VERB(wv_interface_name) == nullptr) return;
    ibv_device** list = WV_VERB(ibv_get_device_list)(nullptr);
    if (list == nullptr) return;
    if (list[0] != nullptr) context_ = WV_VERB(ibv_open_device)(list[0]);
    WV_VERB(ibv_free_device_list)(list);
  }
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device() {
    if (context_ != nullptr) WV_VERB(ibv_close_device)(context_);
  }

  bool gid(int index, ibv_gid& gid) const {
    return context_ != nullptr && WV_VERB(ibv_query_gid)(context_, 1, index, &gid) == 0;
  }
  bool guid(__be64& guid) const {
    if (context_ != nullptr) guid = WV_VERB(ibv_get_device_guid)(context_->device);
    return context_ != nullptr;
  }

 private:
  ibv_context* context_ = nullptr;
};

bool copy(const char* from, Text& text) {
  return from != nullptr && std::snprintf(text.data(), text.size(), "%s", from) >= 0;
}

// Groups of four hexadecimal digits, with colons between them.
bool write_groups(const void* bytes, std::size_t size, Text& text) {
  const auto* byte = static_cast<const std::uint8_t*>(bytes);
  for (std::size_t i = 0; i < size; i += 2) {
    std::snprintf(&text[i / 2 * 5], 6, "%02x%02x:", byte[i], byte[i + 1]);
  }
  text[size / 2 * 5 - 1] = '\0';
  return true;
}

bool interface_name(int /*unused*/, Text& text) {
  const auto name = WV_VERB(wv_interface_name);
  return name != nullptr && copy(name(), text);
}

bool gid_text(int index, Text& text) {
  ibv_gid gid{};
  return Device().gid(index, gid) && write_groups(&gid, sizeof gid, text);
}

bool guid_text(int /*unused*/, Text& text) {
  __be64 guid = 0;
  return Device().guid(guid) && write_groups(&guid, sizeof guid, text);
}

bool gid_number(int index, Text& text) {
  ibv_gid gid{};
  return Device().gid(index, gid) && std::snprintf(text.data(), text.size(), "%d", index) > 0;
}

struct Entry {
  string_view path;  ///< If it ends with a slash, `names` gives the last part.
  Kind kind;
  const char* contents = nullptr;
  bool (*compute)(int index, Text& contents) = nullptr;
  bool (*names)(int index, Text& name) = nullptr;
};

bool only_interface(int index, Text& name) { return index == 0 && interface_name(0, name); }

#define WV_DEVICE "/sys/class/infiniband/wv0"
#define WV_PORT WV_DEVICE "/ports/1"
#define WV_UVERBS "/sys/class/infiniband_verbs/uverbs-wv0"

constexpr auto kEntries = std::to_array<Entry>({
    {"/dev/infiniband", Kind::shared},
    {"/dev/infiniband/uverbs-wv0", Kind::device},
    {"/sys/class/infiniband_verbs", Kind::shared},
    {WV_UVERBS, Kind::folder},
    {WV_UVERBS "/ibdev", Kind::file, "wv0"},
    {"/sys/class/infiniband", Kind::shared},
    {WV_DEVICE, Kind::folder},
    {WV_DEVICE "/node_type", Kind::file, "1: CA"},
    {WV_DEVICE "/node_desc", Kind::file, "warpverbs software NIC"},
    {WV_DEVICE "/node_guid", Kind::file, nullptr, guid_text},
    {WV_DEVICE "/device", Kind::folder},
    {WV_DEVICE "/device/numa_node", Kind::file, "-1"},
    {WV_DEVICE "/device/net", Kind::folder},
    {WV_DEVICE "/device/net/", Kind::folder, nullptr, nullptr, only_interface},
    {WV_DEVICE "/ports", Kind::folder},
    {WV_PORT, Kind::folder},
    {WV_PORT "/state", Kind::file, "4: ACTIVE"},
    {WV_PORT "/phys_state", Kind::file, "5: LinkUp"},
    {WV_PORT "/link_layer", Kind::file, "Ethernet"},
    {WV_PORT "/lid", Kind::file, "0x0"},
    {WV_PORT "/pkeys", Kind::folder},
    {WV_PORT "/pkeys/0", Kind::file, "0xffff"},
    {WV_PORT "/gids", Kind::folder},
    {WV_PORT "/gids/", Kind::file, nullptr, gid_text, gid_number},
    {WV_PORT "/gid_attrs", Kind::folder},
    {WV_PORT "/gid_attrs/types", Kind::folder},
    {WV_PORT "/gid_attrs/types/", Kind::file, "RoCE v2", nullptr, gid_number},
    {WV_PORT "/gid_attrs/ndevs", Kind::folder},
    {WV_PORT "/gid_attrs/ndevs/", Kind::file, nullptr, interface_name, gid_number},
});

// Up to and with the last slash.
string_view parent_of(string_view path) {
  path.remove_suffix(path.size() - (path.rfind('/') + 1));
  return path;
}

const Entry* entry_for(string_view path, int& index) {
  for (const Entry& entry : kEntries) {
    if (entry.path == path) return &entry;
    if (entry.names == nullptr || entry.path != parent_of(path)) continue;
    Text name{};
    for (index = 0; entry.names(index, name); ++index) {
      if (std::strcmp(name.data(), path.data() + entry.path.size()) == 0) return &entry;
    }
  }
  return nullptr;
}

bool normalise(string_view path, Text& plain) {
  std::size_t size = 0;
  while (!path.empty()) {
    const string_view part(path.begin(), std::ranges::find(path, '/'));
    path.remove_prefix(std::min(part.size() + 1, path.size()));
    if (part.empty() || part == ".") continue;
    if (part == "..") {
      size = size == 0 ? 0 : parent_of({plain.data(), size}).size() - 1;
      continue;
    }
    if (size + part.size() + 2 > plain.size()) return false;
    plain[size] = '/';
    std::memcpy(&plain[size + 1], part.data(), part.size());
    size += part.size() + 1;
  }
  plain[size] = '\0';
  return true;
}

}  // namespace

Node find(const char* path) {
  Node node;
  if (path == nullptr || *path != '/' || std::strstr(path, "/infiniband") == nullptr ||
      !normalise(path, node.path)) {
    return node;
  }
  int index = 0;
  if (const Entry* entry = entry_for(node.path.data(), index)) node.kind = entry->kind;
  return node;
}

bool read(const Node& file, Text& contents) {
  int index = 0;
  const Entry* entry = entry_for(file.path.data(), index);
  if (entry == nullptr) return false;
  return entry->compute != nullptr ? entry->compute(index, contents)
                                   : copy(entry->contents, contents);
}

Kind child(const Node& folder, std::size_t index, Text& name) {
  const string_view path = folder.path.data();
  for (const Entry& entry : kEntries) {
    const string_view parent = parent_of(entry.path);
    if (parent.size() != path.size() + 1 || !parent.starts_with(path)) continue;
    if (entry.names != nullptr) {
      return entry.names(static_cast<int>(index), name) ? entry.kind : Kind::none;
    }
    if (index-- == 0 && copy(entry.path.data() + parent.size(), name)) return entry.kind;
  }
  return Kind::none;
}

}  // namespace wv::overlay
