#include "data/parts.hpp"

#include <algorithm>
#include <cstdint>
#include <map>

#include "base/text.hpp"
#include "base/words.hpp"

namespace ds {
namespace {

enum class Part : std::uint8_t { training, validation, test };

const std::map<std::string_view, Part> part_words = {{"train", Part::training},        {"training", Part::training},
                                                     {"val", Part::validation},        {"valid", Part::validation},
                                                     {"validation", Part::validation}, {"dev", Part::validation},
                                                     {"eval", Part::validation},       {"test", Part::test}};

std::vector<Part> parts_named_by(std::string_view path) {
  std::string name = lower(path);
  std::vector<Part> named;
  if (name.find("data_batch_") != std::string::npos) named.push_back(Part::training);
  if (name.find("t10k") != std::string::npos) named.push_back(Part::test);
  std::ranges::replace_if(
      name, [](unsigned char letter) { return std::isalpha(letter) == 0; }, ' ');
  for (const std::string_view word : words(name)) {
    if (const auto found = part_words.find(word); found != part_words.end()) named.push_back(found->second);
  }
  return named;
}

// Each file's first such word. Nothing, unless all have one and they are not all the same.
std::vector<Part> first_of_each(const std::vector<std::vector<Part>>& named) {
  std::vector<Part> parts;
  for (const std::vector<Part>& own : named) {
    if (own.empty()) return {};
    parts.push_back(own.front());
  }
  return std::ranges::adjacent_find(parts, std::not_equal_to()) == parts.end() ? std::vector<Part>{} : parts;
}

bool has_training(const std::vector<Part>& parts) { return std::ranges::count(parts, Part::training) > 0; }

std::vector<Part> by_words(const std::vector<std::string_view>& names) {
  std::vector<std::vector<Part>> named(names.size());
  std::ranges::transform(names, named.begin(), parts_named_by);
  std::vector<Part> by_first_word = first_of_each(named);
  if (has_training(by_first_word)) return by_first_word;
  // The first words may belong to the data's own name, as in code_eval_train and code_eval_test.
  const auto has_another = [](const std::vector<Part>& own) { return own.size() > 1; };
  while (std::ranges::any_of(named, has_another)) {
    for (std::vector<Part>& own : named) {
      if (has_another(own)) own.erase(own.begin());
    }
    if (has_training(first_of_each(named))) return first_of_each(named);
  }
  return by_first_word;
}

// Of each path's outermost folder whose whole name is such a word, which is taken off the path. Nothing, unless all
// have one.
std::vector<Part> take_folders(std::vector<std::string_view>& paths) {
  std::vector<Part> parts;
  for (std::string_view& path : paths) {
    auto found = part_words.end();
    while (found == part_words.end()) {
      const std::size_t slash = path.find('/');
      if (slash == std::string_view::npos) return {};
      found = part_words.find(lower(path.substr(0, slash)));
      path.remove_prefix(slash + 1);
    }
    parts.push_back(found->second);
  }
  return parts;
}

std::vector<Part> part_of_each(const std::vector<std::string_view>& names) {
  std::vector<std::string_view> below = names;
  std::vector<Part> parts = take_folders(below);
  if (!has_training(parts)) return by_words(names);
  if (std::ranges::count(parts, Part::training) < std::ssize(parts)) return parts;
  // Several training folders count as one.
  std::vector<std::string_view> files = below;
  for (std::string_view& file : files) file.remove_prefix(file.rfind('/') + 1);
  parts = by_words(files);
  return has_training(parts) ? parts : part_of_each(below);
}

std::vector<std::string_view> below_shared_folder(const std::vector<std::string>& paths) {
  if (paths.empty()) return {};
  std::string_view shared = paths[0];
  for (const std::string& path : paths) shared = {shared.begin(), std::ranges::mismatch(shared, path).in1};
  std::vector<std::string_view> names(paths.begin(), paths.end());
  for (std::string_view& name : names) name.remove_prefix(shared.rfind('/') + 1);
  return names;
}

}  // namespace

std::set<std::string> paths_of_one_part(const std::vector<std::string>& paths, bool held_out) {
  const std::vector<Part> part_of = part_of_each(below_shared_folder(paths));
  std::map<Part, std::set<std::string>> by_part;
  for (std::size_t i = 0; i < part_of.size(); ++i) by_part[part_of[i]].insert(paths[i]);
  if (!held_out) return by_part[Part::training];
  return by_part[by_part.contains(Part::validation) ? Part::validation : Part::test];
}

}  // namespace ds
