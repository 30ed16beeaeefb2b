#include "cluster/filter.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/words.hpp"
#include "cluster/entry_count.hpp"
#include "cluster/host_range.hpp"

namespace ds {

Filter::Filter(bool including, std::string_view text) : including_(including) {
  EntryCount entries;
  try {
    for (const std::string_view entry : split(text, '@')) {
      const auto colon = entry.find(':');
      const std::string_view names = entry.substr(0, colon);
      if (names.find(',') < names.find('[')) fail("hosts are joined by '@', not by ','");
      std::vector<int> slots;
      if (entry.find('-', colon) != std::string_view::npos) fail("slots are listed one by one, from 0");
      if (colon != std::string_view::npos) slots = expand_numbers(entry.substr(colon + 1));
      if (!slots.empty() && std::ranges::max(slots) >= kMaxSlots) fail("a slot must be below {}", kMaxSlots);
      const std::vector<std::string> hosts = expand_hosts(names);
      entries.add(hosts.size() * std::max<std::size_t>(slots.size(), 1));
      for (const std::string& name : hosts) named_[name].insert(slots.begin(), slots.end());
      if (named_.size() > kMaxHosts) fail("there are more hosts than the limit of {}", kMaxHosts);
    }
  } catch (const Error& error) {
    fail("{} '{}': {}. The form is HOST[:SLOT,...][@HOST...], as in a@b:0,2", flag(), printable(text), error.what());
  }
}

std::vector<Host> Filter::hosts(const std::vector<Host>& all) const {
  std::set<std::string> known;
  for (const Host& host : all) known.insert(host.name);
  for (const auto& [name, slots] : named_) {
    if (!known.contains(name)) {
      fail("{} names the unknown host '{}'; the hosts are {}", flag(), printable(name),
           printable(fold_hosts({known.begin(), known.end()}), 1000));
    }
  }
  std::vector<Host> kept;
  for (const Host& host : all) {
    const auto found = named_.find(host.name);
    const bool stays = including_ ? found != named_.end() : found == named_.end() || !found->second.empty();
    if (stays && (lists_slots(host.name) || !host.slots || !slots(host.name, *host.slots, 0).empty())) {
      kept.push_back(host);
    }
  }
  if (kept.empty()) fail("{} no slot to run on", *this ? fmt::format("{} leaves", flag()) : "the hosts have");
  return kept;
}

std::vector<int> Filter::slots(const std::string& host, int count, int devices) const {
  const auto found = named_.find(host);
  const std::set<int> listed = found == named_.end() ? std::set<int>{} : found->second;
  const int limit = including_ ? std::max(count, devices) : count;
  if (!listed.empty() && *listed.rbegin() >= limit) {
    fail("{} names slot {} of {}, which has {}, numbered from 0", flag(), *listed.rbegin(), host,
         counted(limit, "slot"));
  }
  if (lists_slots(host)) return {listed.begin(), listed.end()};
  std::vector<int> kept;
  for (int slot = 0; slot < count; ++slot) {
    if (!listed.contains(slot)) kept.push_back(slot);
  }
  return kept;
}

bool Filter::names_slots(const std::string& host) const {
  const auto found = named_.find(host);
  return found != named_.end() && !found->second.empty();
}

bool Filter::lists_slots(const std::string& host) const { return including_ && names_slots(host); }

bool Filter::excludes_slots(const std::string& host) const { return !including_ && names_slots(host); }

}  // namespace ds
