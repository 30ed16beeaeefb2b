#include "data/files.hpp"

#include <filesystem>
#include <set>

#include "base/error.hpp"
#include "base/glob.hpp"
#include "base/text.hpp"
#include "base/words.hpp"
#include "data/parts.hpp"

namespace ds {
namespace {

namespace fs = std::filesystem;

struct File {
  std::string path;
  Format format;
};

bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

// What to do about a file that is not text, or nothing if it is.
std::optional<std::string> advice_for_binary(std::string_view start) {
  if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF")) return "; it is UTF-16, so save it as UTF-8";
  for (const std::string_view magic : {"\x1F\x8B", "\x28\xB5\x2F\xFD", "PK\x03\x04", "\xFD\x37zXZ", "BZh91AY"}) {
    if (start.starts_with(magic)) return "; it is compressed, so unpack it";
  }
  if (start.starts_with("PAR1")) return "; it is Parquet, so convert it to JSON Lines";
  if (const auto at = start.find('\0'); at != std::string_view::npos) return fmt::format("; byte {} is a NUL", at);
  return std::nullopt;
}

std::string_view start_of(const MappedFile& file) { return text_of(file).substr(0, 65536); }

File identify(fs::path path, bool images) {
  const MappedFile file(path);
  const std::string_view start = start_of(file);
  refuse_lfs_pointer(file);
  const std::string name = lower(path.filename().string()), extension = lower(path.extension().string());
  if (images) {
    const bool is_idx = contains(name, "images") && (contains(name, "idx") || contains(name, "ubyte"));
    return {path, is_idx ? Format::idx : extension == ".bin" ? Format::cifar : Format::unknown};
  }
  const auto magic = number_at<std::int32_t>(start, 0);
  if (magic == llmc_magic_16 || magic == llmc_magic_32) return {path, Format::llmc};
  if (extension == ".idx" || (extension == ".bin" && fs::exists(fs::path(path).replace_extension(".idx"))))
    return {path.replace_extension(".idx"), Format::megatron};
  if (advice_for_binary(start)) return {path, Format::unknown};
  const bool is_json = extension == ".jsonl" || extension == ".ndjson" || extension == ".json" ||
                       trim(without_byte_order_mark(start)).starts_with("{\"");
  return {path, is_json ? Format::json_lines : Format::text};
}

[[noreturn]] void refuse_unknown(const std::string& path, bool images, std::string_view more_advice = "") {
  if (images) {
    fail(
        "{} is neither CIFAR-10's binary version (data_batch_1.bin, ...) nor an IDX file of images "
        "(train-images-idx3-ubyte, plain or .gz)",
        path);
  }

  fail("{} is neither UTF-8 text nor a token file with llm.c's header{}{}", path,
       advice_for_binary(start_of(MappedFile(path))).value_or(""), more_advice);
}

bool is_about_the_data(const File& file) {
  const std::string name = lower(fs::path(file.path).stem().string());
  return name == "readme" || name == "license" || name == "licence";
}

// So that held-out data is not trained on.
void keep_one_part(std::vector<File>& files, const DataOptions& options) {
  std::vector<std::string> paths;
  for (const File& file : files) {
    if (!is_about_the_data(file)) paths.push_back(file.path);
  }
  const std::set<std::string> kept = paths_of_one_part(paths, options.held_out);
  if (kept.empty()) return;
  std::erase_if(files, [&](const File& file) { return !kept.contains(file.path); });
  std::erase_if(paths, [&](const std::string& path) { return kept.contains(path); });
  const auto listed = [](const std::string& first, std::size_t count) {
    return count > 1 ? first + " and " + counted(count - 1, "more file") : first;
  };
  options.note(fmt::format("{} from {}; left out by name: {}", options.held_out ? "evaluating" : "training",
                           listed(files[0].path, files.size()), listed(paths.at(0), paths.size())));
}

std::vector<File> files_in(const fs::path& folder, bool images, const DataOptions& options) {
  std::set<std::string> paths;
  for (fs::recursive_directory_iterator entry(folder, fs::directory_options::follow_directory_symlink), end;
       entry != end; ++entry) {
    if (entry->path().filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (entry->is_regular_file() || !entry->exists()) {
      paths.insert(entry->path());
    }
  }
  std::vector<File> files;
  for (const std::string& path : paths) {
    const bool is_unpacked_too = path.ends_with(".gz") && paths.contains(path.substr(0, path.size() - 3));
    if (!is_unpacked_too) files.push_back(identify(path, images));
  }
  if (files.empty()) fail("the folder {} has no files", folder.string());

  // Beside binary data, the other files describe it. Beside JSON Lines, only some are sure to.
  const Format first = std::ranges::min(files, {}, &File::format).format;
  if (first == Format::unknown) refuse_unknown(images ? folder.string() : files[0].path, images);
  std::erase_if(files, [&](const File& file) {
    if (first < Format::json_lines) return file.format >= Format::json_lines;
    return first == Format::json_lines && is_about_the_data(file);
  });
  for (const File& file : files) {
    if (file.format == Format::unknown)
      refuse_unknown(file.path, images, ". To leave it out, name the files with a pattern such as '*.txt'");
  }
  keep_one_part(files, options);
  return files;
}

std::vector<std::string> expand(const std::string& path) {
  if (fs::exists(path)) return {path};
  if (fs::exists(path + ".idx")) return {path + ".idx"};
  std::vector<std::string> paths = matching_paths(path);
  if (paths.empty()) fail("cannot open {}: {}", path, errno_text(ENOENT));
  return paths;
}

}  // namespace

void refuse_lfs_pointer(const MappedFile& file) {
  if (text_of(file).starts_with("version https://git-lfs"))
    fail("{} is a Git LFS pointer; run git lfs pull", file.path());
}

std::string megatron_tokens_path(const std::string& index_path) {
  return fs::path(index_path).replace_extension(".bin");
}

DataFiles find_data_files(const std::vector<std::string>& paths, bool images, const DataOptions& options) try {
  if (paths.empty()) fail("no data is named");
  std::vector<File> files;
  for (const std::string& pattern : paths) {
    std::vector<File> matches;
    const std::vector<std::string> expanded = expand(pattern);
    for (const std::string& path : expanded) {
      if (fs::is_directory(path)) {
        std::ranges::move(files_in(path, images, options), std::back_inserter(matches));
        continue;
      }
      if (!fs::is_regular_file(path)) fail("{} is not a regular file", path);
      if (matches.emplace_back(identify(path, images)).format == Format::unknown) refuse_unknown(path, images);
    }
    if (expanded.size() > 1) keep_one_part(matches, options);
    std::ranges::move(matches, std::back_inserter(files));
  }
  DataFiles data{paths[0] + (paths.size() > 1 ? " and the others" : ""), files[0].format};
  std::set<std::string> pairs;
  for (const auto& [path, format] : files) {
    if (format != data.format) {
      fail("{} and {} are data of different formats; name the files of one, with a pattern such as '*{}'",
           files[0].path, path, fs::path(files[0].path).extension().string());
    }
    // Megatron's two files both stand for the pair.
    if (format != Format::megatron || pairs.insert(path).second) data.paths.push_back(path);
  }
  options.on_files(data.paths);
  return data;
} catch (const fs::filesystem_error& error) {
  fail("cannot read {}: {}", error.path1().empty() ? paths[0] : error.path1().string(), error.code().message());
}

}  // namespace ds
