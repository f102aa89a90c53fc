#include "world/message.hpp"

#include <concepts>
#include <utility>

namespace wv::world {
namespace {

constexpr std::size_t kLengthSize = sizeof(std::uint32_t);

template <class T>
concept Record = requires(T& record) {
  T::fields(record);
};

class Writer {
 public:
  template <std::unsigned_integral T>
  void put(T number) {
    for (std::size_t i = 0; i < sizeof(T); ++i) {
      bytes_.push_back(static_cast<char>(std::uint64_t{number} >> (8 * i)));
    }
  }
  void put(Collective collective) { put(static_cast<std::uint8_t>(collective)); }
  void put(const std::string& text) {
    put(static_cast<std::uint32_t>(text.size()));
    bytes_ += text;
  }
  void put(const std::vector<std::string>& list) {
    put(static_cast<std::uint32_t>(list.size()));
    for (const std::string& text : list) put(text);
  }
  template <Record T>
  void put(const T& record) {
    std::apply([&](const auto&... field) { (put(field), ...); }, T::fields(record));
  }

  std::string take() { return std::move(bytes_); }

 private:
  std::string bytes_;
};

/// Each `get` returns false if the bytes run out or hold no such value.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  template <std::unsigned_integral T>
  bool get(T& number) {
    if (rest_.size() < sizeof(T)) return false;
    std::uint64_t value = 0;
    for (std::size_t i = 0; i < sizeof(T); ++i) {
      value |= std::uint64_t{static_cast<std::uint8_t>(rest_[i])} << (8 * i);
    }
    rest_.remove_prefix(sizeof(T));
    number = static_cast<T>(value);
    return number == value;  // Only a bool can fail this.
  }
  bool get(Collective& collective) {
    std::uint8_t number = 0;
    if (!get(number) || number > static_cast<std::uint8_t>(Collective::expose)) return false;
    collective = static_cast<Collective>(number);
    return true;
  }
  bool get(std::string& text) {
    std::uint32_t size = 0;
    if (!get(size) || size > rest_.size()) return false;
    text = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return true;
  }
  bool get(std::vector<std::string>& list) {
    std::uint32_t count = 0;
    if (!get(count) || count > std::uint32_t{kMaxRanks}) return false;
    for (std::uint32_t i = 0; i < count; ++i) {
      if (!get(list.emplace_back())) return false;
    }
    return true;
  }
  template <Record T>
  bool get(T& record) {
    return std::apply([&](auto&... field) { return (get(field) && ...); }, T::fields(record));
  }

  bool at_end() const { return rest_.empty(); }

 private:
  std::string_view rest_;
};

template <std::size_t kIndex = 0>
std::optional<Message> read_message(std::uint8_t kind, Reader& reader) {
  if constexpr (kIndex == std::variant_size_v<Message>) {
    return std::nullopt;
  } else {
    if (kind != kIndex) return read_message<kIndex + 1>(kind, reader);
    std::variant_alternative_t<kIndex, Message> message;
    if (!reader.get(message) || !reader.at_end()) return std::nullopt;
    return message;
  }
}

}  // namespace

std::string encode(const Message& message) {
  Writer body;
  body.put(static_cast<std::uint8_t>(message.index()));
  std::visit([&](const auto& record) { body.put(record); }, message);
  Writer frame;
  frame.put(body.take());
  return frame.take();
}

Decoded decode(std::string_view bytes, std::size_t max_frame) {
  std::uint32_t length = 0;
  if (!Reader(bytes).get(length)) return {};
  const std::size_t size = kLengthSize + length;
  if (size > max_frame) return {.malformed = true};
  if (bytes.size() < size) return {};

  Reader reader(bytes.substr(kLengthSize, length));
  std::uint8_t kind = 0;
  std::optional<Message> message = reader.get(kind) ? read_message(kind, reader) : std::nullopt;
  if (!message) return {.malformed = true};
  return {.message = std::move(message), .size = size};
}

}  // namespace wv::world
