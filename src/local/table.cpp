#include "local/table.hpp"

#include <utility>

namespace wv::local {

using detail::kTablePlaces;
using detail::Word;

namespace {

Word permit_of(std::uint32_t key, Access access, bool is_far) {
  const auto bit = [access](Access right, Word value) { return allows(access, right) ? value : 0; };
  return key | detail::kPermitOpen | (is_far ? detail::kPermitFar : 0) |
         bit(Access::local_write, detail::kPermitLocalWrite) |
         bit(Access::remote_write, detail::kPermitWrite) |
         bit(Access::remote_read, detail::kPermitRead) |
         bit(Access::remote_atomic, detail::kPermitAtomic);
}

}  // namespace

Table::Table(gpu::Runtime& runtime, GpuWords words)
    : words_(words),
      memory_(runtime.borrow(MemoryKind::gpu, sizeof(detail::DirectTable), gpu::kPortsLeftClosed)),
      table_(static_cast<detail::DirectTable*>(memory_.get())) {
  const auto store = reinterpret_cast<Word>(runtime.note_store());
  runtime.device().upload(static_cast<void*>(&table_->store), &store, sizeof store);
}

Table::~Table() {
  if (!words_.finish(table_, sizeof *table_, nic::now() + kSetUpPatience)) {
    words_.cancel(table_, sizeof *table_);
  }
}

bool Table::open(const Offer& offer, std::shared_ptr<const cuda::Mapping> mapping, Time deadline) {
  const std::uint32_t index = offer.key % kTablePlaces;
  detail::MappedRegion& place = table_->regions[index];
  const Word mapped = mapping->base + (offer.address - offer.allocation.base);
  if (taken_[index] ||
      !words_.store(&place.left, {0, offer.address, offer.size, mapped}, deadline) ||
      !words_.finish(&place, sizeof place, deadline)) {
    return false;
  }
  Word permit = permit_of(offer.key, offer.access, mapping->is_far);
  if (!mapping->has_atomics) permit &= ~detail::kPermitAtomic;
  if (!words_.store(&place.door, {permit}, deadline)) return false;
  taken_[index] = true;
  opened_[offer.key] = {permit, std::move(mapping)};
  return words_.store(&table_->has_mappings, {1}, deadline) &&
         words_.finish(table_, sizeof *table_, deadline);
}

bool Table::shut(std::uint32_t key, Time deadline) {
  const auto opened = opened_.extract(key);
  if (!opened) return true;
  if (opened_.empty()) words_.store(&table_->has_mappings, {0}, deadline);
  detail::MappedRegion& place = table_->regions[key % kTablePlaces];
  const std::optional<Word> door = words_.add(&place.door, 0 - opened.mapped().permit, deadline);
  if (!door) return false;
  for (const Word visits = *door - opened.mapped().permit;;) {
    const std::optional<Word> left = words_.add(&place.left, 0, deadline);
    if (left == visits) break;
    if (!left || nic::now() >= deadline) return false;
  }
  taken_[key % kTablePlaces] = false;
  return true;
}

bool Table::shut_all(Time deadline) {
  while (!opened_.empty()) shut(opened_.begin()->first, deadline);
  return taken_.none();
}

void Table::add_own(const Reachable& own, Time deadline) {
  const memory::Registration& region = own.region;
  const Word permit = permit_of(own.key, region.access, !region.on_gpu);
  words_.store(&table_->regions[kTablePlaces + own.key % kTablePlaces],
               {permit, 0, region.address, region.size}, deadline);
}

void Table::remove_own(std::uint32_t key, Time deadline) {
  words_.store(&table_->regions[kTablePlaces + key % kTablePlaces], {0, 0, 0, 0}, deadline);
}

}  // namespace wv::local
