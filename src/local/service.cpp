#include "local/service.hpp"

#include <utility>

namespace wv::local {

std::unique_ptr<Service> Service::make(const Settings& settings, nic::Path& path,
                                       gpu::Platform& platform) {
  auto* lanes = dynamic_cast<nic::LanePath*>(&path);
  if (lanes == nullptr || settings.path == Path::roce || path.info().path == Path::verbs) return {};
  return std::make_unique<Service>(settings, *lanes, platform);
}

template <class Change>
void Service::change_tables(std::unique_lock<std::mutex>& lock, ProtectionDomain domain,
                            Change change) {
  const Time deadline = nic::now() + kSetUpPatience;
  const detail::DirectTable* last = nullptr;
  for (const std::shared_ptr<Link>& link : links_) {
    if (link->domain() != domain) continue;
    change(link->table(), deadline);
    last = link->table().on_gpu();
  }
  lock.unlock();
  // Jobs retire in order.
  if (last != nullptr) GpuWords(path_.lane(0)).finish(last, sizeof *last, deadline);
}

Importer* Service::importer() {
  const std::lock_guard lock(mutex_);
  return importer_.get();
}

bool Service::take_place(const Reachable& own) {
  std::unique_lock lock(mutex_);
  std::optional<Reachable>& place = places_.at(own.key % detail::kTablePlaces);
  if (place || region_count_ == detail::kMaxMappedRegions) return false;
  place = own;
  ++region_count_;
  change_tables(lock, own.region.domain,
                [&](Table& table, Time deadline) { table.add_own(own, deadline); });
  return true;
}

std::uint32_t Service::add_region(const memory::Registration& region, int ordinal) {
  cuda::Allocation allocation;
  if (region.on_gpu) {
    if (Importer* mapped = importer()) mapped->mappings().unmap_unused();
    allocation = platform_.offer(ordinal, region.address, region.size);
  }
  // At least half of the places are free, so this takes two draws on average.
  std::uint32_t key = path_.add_region(region);
  for (; !take_place({key, region}); key = path_.add_region(region)) {
    if (const std::lock_guard lock(mutex_); region_count_ == detail::kMaxMappedRegions) return key;
    path_.change_regions([key](memory::RegionTable& regions) { regions.remove(key); });
  }
  if (region.on_gpu) {
    exporter_.add_region({key, region.access, region.address, region.size, allocation},
                         region.domain);
  }
  return key;
}

void Service::remove_region(std::uint32_t key) noexcept {
  exporter_.remove_region(key);
  std::unique_lock lock(mutex_);
  std::optional<Reachable>& place = places_[key % detail::kTablePlaces];
  if (!place || place->key != key) return;
  const ProtectionDomain domain = place->region.domain;
  place.reset();
  --region_count_;
  change_tables(lock, domain,
                [key](Table& table, Time deadline) { table.remove_own(key, deadline); });
}

std::shared_ptr<Link> Service::open_link(gpu::Runtime& runtime, const nic::PathQueue& queue,
                                         ProtectionDomain domain) {
  if (const std::lock_guard lock(mutex_); links_.size() >= detail::kMaxMappingQueues) return {};
  GpuWords words(path_.lane(0));
  // Outside the lock, since the driver may hold it up.
  auto link = std::make_shared<Link>(settings_, runtime, words, queue, domain);
  const Time deadline = nic::now() + kSetUpPatience;
  {
    const std::lock_guard lock(mutex_);
    if (!importer_) importer_ = std::make_unique<Importer>(platform_, runtime.ordinal());
    links_.push_back(link);
    for (const std::optional<Reachable>& own : places_) {
      if (own && own->region.domain == domain) link->table().add_own(*own, deadline);
    }
  }
  words.finish(link->table().on_gpu(), sizeof(detail::DirectTable), deadline);
  return link;
}

void Service::close_link(const std::shared_ptr<Link>& link) {
  {
    const std::lock_guard lock(mutex_);
    std::erase(links_, link);
  }
  link->close();
}

Member::Member(Service& service, const nic::PathQueue& queue, ProtectionDomain domain)
    : service_(service), queue_(queue), domain_(domain) {
  service_.exporter_.listen(service_.path_.info());
}

Member::~Member() {
  if (link_) service_.close_link(link_);
  if (peer_) service_.exporter_.remove_queue(queue_);
}

void Member::connected(const Address& peer) {
  is_remote_ = queue_.info().path != Path::local;
  if (is_remote_) return;
  peer_ = peer;
  service_.exporter_.add_queue(queue_, domain_);
  dial();
}

detail::DirectTable* Member::attach(gpu::Runtime& runtime) {
  if (is_remote_) return nullptr;
  if (!attached_) {
    link_ = service_.open_link(runtime, queue_, domain_);
    attached_ = true;
    dial();
  }
  return link_ ? link_->table().on_gpu() : nullptr;
}

void Member::dial() {
  if (!link_ || !peer_) return;
  link_->dial(*peer_);
  service_.importer()->serve(link_);
  link_->await_welcome();
}

std::string Member::why_not_mapped(const RemoteSpan& span) const {
  if (!peer_) return kNotLocal;
  if (!attached_) return "a queue maps its peer's memory at its first Queue::device or Queue::on";
  if (link_) return link_->why_not_mapped(span);
  return fmt::format("at most {} queues of a NIC map their peers' memory; close some",
                     detail::kMaxMappingQueues);
}

}  // namespace wv::local
