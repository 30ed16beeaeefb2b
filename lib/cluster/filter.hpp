// --include and --exclude: NAME[:SLOT[,SLOT...]], several joined by '@'. A name may be a range.
#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "cluster/hostfile.hpp"

namespace ds {

class Filter {
 public:
  // Keeps everything.
  Filter() = default;
  static Filter include(std::string_view text) { return {true, text}; }
  static Filter exclude(std::string_view text) { return {false, text}; }

  explicit operator bool() const { return !named_.empty(); }
  const char* flag() const { return including_ ? "--include" : "--exclude"; }

  // The hosts that stay, wholly or in part, in their order. Throws for an unknown name, or if none stays.
  std::vector<Host> hosts(const std::vector<Host>& all) const;
  // The slots that stay of a host's `count`, ascending. An include may name any of its `devices`, even past `count`.
  std::vector<int> slots(const std::string& host, int count, int devices) const;
  bool excludes_slots(const std::string& host) const;
  // Whether the slots that stay do not depend on how many the host has.
  bool lists_slots(const std::string& host) const;

 private:
  bool names_slots(const std::string& host) const;

  Filter(bool including, std::string_view text);

  bool including_ = false;
  std::map<std::string, std::set<int>> named_;  // an empty set stands for the whole host
};

}  // namespace ds
