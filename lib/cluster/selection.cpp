#include "cluster/selection.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/words.hpp"

namespace ds {
namespace {

using Count = Selection::Count;

struct Counted {
  int workers;
  std::string origin;
};

std::vector<std::string> numbered(std::size_t count) {
  std::vector<std::string> devices(count);
  for (std::size_t i = 0; i < count; ++i) devices[i] = std::to_string(i);
  return devices;
}

const std::optional<std::string>& device_list(const Hardware& hardware, const Selection& selection) {
  return hardware.visible_devices ? hardware.visible_devices : selection.visible_devices;
}

Counted count_workers(const Host& host, const Hardware& hardware, const Selection& selection, int devices,
                      const char* device_origin) {
  switch (selection.count) {
    case Count::fixed: return {selection.workers, selection.count_flag};
    case Count::cpus: return {hardware.cpus, selection.count_flag};
    case Count::gpus_or_cpus: return {devices > 0 ? devices : hardware.cpus, selection.count_flag};
    case Count::gpus:
      if (devices == 0) fail("{} found no GPU; give a number, or 'auto'", selection.count_flag);
      return {devices, selection.count_flag};
    case Count::slots: break;
  }
  if (host.slots) return {*host.slots, fmt::format("slots={}", *host.slots)};
  if (selection.dialect == Dialect::torchrun && !selection.filter) return {1, "torchrun's default"};
  if (devices > 0) return {devices, device_origin};
  if (host.cpu_slots) return {*host.cpu_slots, "the scheduler's task count"};
  if (selection.cpu_workers) return {*selection.cpu_workers, "LOCAL_SIZE"};
  return {hardware.numa_nodes, "one for each NUMA node, as there is no GPU"};
}

void check_present(const std::string& device, const std::vector<std::string>& gpus) {
  if (gpus.empty() || device.starts_with("MIG-")) return;
  const auto number = parse_integer(device);
  const auto matches = [&](const std::string& uuid) { return uuid.starts_with(device); };
  if (number ? *number >= std::ssize(gpus) : std::ranges::none_of(gpus, matches)) {
    fail("CUDA_VISIBLE_DEVICES names {}, which is not among the host's {}", device, counted(gpus.size(), "GPU"));
  }
}

}  // namespace

std::vector<std::string> parse_devices(std::string_view list) {
  std::vector<std::string> devices;
  for (const std::string_view entry : split(list, ',')) {
    const std::string_view device = trim(entry);
    const auto number = parse_integer(device);
    if (device.empty() || (number && *number < 0) || device == "NoDevFiles" || lower(device) == "none") break;
    if (!number && !device.starts_with("GPU-") && !device.starts_with("MIG-")) {
      fail("CUDA_VISIBLE_DEVICES has '{}'; list numbers, GPU-... or MIG-... ids, joined by commas", printable(device));
    }
    if (std::ranges::find(devices, device) != devices.end()) {
      fail("CUDA_VISIBLE_DEVICES names {} twice, which CUDA refuses; to share a GPU, pass --oversubscribe", device);
    }
    if (devices.size() == kMaxSlots) fail("CUDA_VISIBLE_DEVICES has more entries than the limit of {}", kMaxSlots);
    devices.emplace_back(device);
  }
  return devices;
}

std::vector<std::string> allowed_devices(const Hardware& hardware, const Selection& selection) {
  const auto& list = device_list(hardware, selection);
  return list ? parse_devices(*list) : numbered(hardware.gpus.size());
}

bool needs_hardware(const Host& host, const Selection& selection) {
  if (selection.count == Count::fixed) return !host.slots && selection.filter.excludes_slots(host.name);
  if (selection.count != Count::slots) return true;
  return !host.slots && !selection.filter.lists_slots(host.name) &&
         (selection.dialect == Dialect::deepspeed || selection.filter);
}

Share share_of(const Host& host, const Hardware& hardware, const Selection& selection) {
  const auto& list = device_list(hardware, selection);
  const std::vector<std::string> allowed = allowed_devices(hardware, selection);
  const int limit = static_cast<int>(allowed.size());
  const Counted wanted = count_workers(host, hardware, selection, limit, list ? "CUDA_VISIBLE_DEVICES" : "its GPUs");

  // Beside a number of workers, a filter still takes its slots from all that the host has.
  int offered = wanted.workers;
  if (selection.count == Count::fixed) {
    if (selection.filter.excludes_slots(host.name)) offered = host.slots.value_or(limit > 0 ? limit : offered);
    if (selection.filter.lists_slots(host.name)) offered = std::max(offered, host.slots.value_or(0));
  }
  // A host without GPUs, whose slots nobody stated, has whatever slots an include names.
  const std::vector<int> slots =
      selection.filter.slots(host.name, offered, limit > 0 || host.slots ? limit : kMaxSlots);
  Share share{.workers = static_cast<int>(slots.size()),
              .sets_devices = list || selection.dialect == Dialect::deepspeed || selection.filter,
              .origin = selection.filter ? selection.filter.flag() : wanted.origin};
  if (selection.count == Count::fixed && !slots.empty() && share.workers != wanted.workers) {
    fail("{} does not agree with {}, which leaves {}; give only one of them", wanted.origin, share.origin,
         counted(share.workers, "slot"));
  }
  if (slots.empty() || (list && allowed.empty())) return share;

  const bool too_few = limit > 0 && slots.back() >= limit;
  if (too_few && !selection.oversubscribe) {
    fail("{} asks for {}, but {}; ask for fewer, or pass --oversubscribe to share them", wanted.origin,
         counted(slots.back() + 1, "GPU"),
         list ? fmt::format("CUDA_VISIBLE_DEVICES={} allows {}", *list, limit) : fmt::format("the host has {}", limit));
  }
  if (too_few || (selection.dialect == Dialect::torchrun && !selection.filter)) {
    share.devices = allowed;
  } else {
    for (const int slot : slots) share.devices.push_back(limit > 0 ? allowed[slot] : std::to_string(slot));
  }
  for (std::size_t i = 0; i < std::min(slots.size(), share.devices.size()); ++i)
    check_present(share.devices[i], hardware.gpus);
  return share;
}

}  // namespace ds
