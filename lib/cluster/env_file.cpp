#include "cluster/env_file.hpp"

#include <algorithm>
#include <cctype>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "base/words.hpp"
#include "cluster/secrets.hpp"

namespace ds {
namespace {

using Pieces = std::vector<Variable::Piece>;

// Linux's limit on one entry of an environment.
constexpr std::size_t kMaxValueBytes = 128 << 10;
// Above Linux's limit on a whole environment, which is 6 MiB at most.
constexpr std::size_t kMaxTotalBytes = 8 << 20;

bool is_name_character(unsigned char c) { return std::isalnum(c) != 0 || c == '_'; }

void append(Pieces& pieces, std::string_view text) {
  if (pieces.empty() || !pieces.back().reference.empty()) pieces.emplace_back();
  pieces.back().text += text;
}

// Reads the reference that `rest` starts with, after its dollar sign, and returns its length.
std::size_t read_reference(std::string_view rest, Pieces& pieces) {
  if (rest.starts_with('(')) fail("$(...) is not run here; write its result, or use --venv_script");
  if (!rest.starts_with('{')) {
    const std::string_view name(rest.begin(), std::ranges::find_if_not(rest, is_name_character));
    if (!is_variable_name(name)) {
      append(pieces, "$");
      return 0;
    }
    pieces.push_back({.reference = std::string(name)});
    return name.size();
  }
  const auto close = rest.find('}');
  const std::string_view inside = rest.substr(1, close - 1);
  const auto mark = std::min(inside.find(":-"), inside.size());
  const std::string_view fallback = inside.substr(std::min(mark + 2, inside.size()));
  if (close == std::string_view::npos || !is_variable_name(inside.substr(0, mark)) ||
      fallback.find('$') != std::string_view::npos) {
    fail("a reference must be $NAME, ${{NAME}} or ${{NAME:-text}}; for a plain dollar sign write \\$");
  }
  pieces.push_back({std::string(inside.substr(0, mark)), std::string(fallback)});
  return close + 1;
}

// The single quote that closes the one at `open`, unless either looks like an apostrophe of prose.
std::size_t partner_of(std::string_view text, std::size_t open) {
  constexpr auto none = std::string_view::npos;
  const auto in_word = [&](std::size_t at) {
    return at < text.size() && (is_name_character(text[at]) || static_cast<unsigned char>(text[at]) > 127);
  };
  const std::size_t close = text.find('\'', open + 1);
  if (close == none || (in_word(close - 1) && in_word(close + 1))) return none;
  const std::string_view inside = text.substr(open, close - open);
  return in_word(open - 1) && std::min(inside.find(" #"), inside.find("\t#")) != none ? none : close;
}

enum class Within : std::uint8_t { plain_text, json, double_quotes };

void read_expanding(std::string_view text, Within within, Pieces& pieces) {
  const std::string_view escapable = within == Within::double_quotes ? "$\"\\`" : "$";
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '\\' && at + 1 < text.size() && escapable.find(text[at + 1]) != std::string_view::npos) {
      append(pieces, text.substr(++at, 1));
    } else if (text[at] == '$') {
      at += read_reference(text.substr(at + 1), pieces);
    } else {
      const bool may_open = within == Within::plain_text && text[at] == '\'' && !text.substr(0, at).ends_with('\\');
      const std::size_t close = may_open ? partner_of(text, at) : std::string_view::npos;
      const std::size_t length = close == std::string_view::npos ? 1 : close + 1 - at;
      append(pieces, text.substr(at, length));
      at += length - 1;
    }
  }
}

std::size_t closing_quote(std::string_view text) {
  for (std::size_t at = 1; at < text.size(); ++at) {
    if (text[at] == text[0]) return at;
    if (text[at] == '\\' && text[0] == '"') ++at;
  }
  fail("the quote {} is not closed on its line", text[0]);
}

bool starts_with_comment(std::string_view text) { return text.starts_with(" #") || text.starts_with("\t#"); }

// Where the comment starts or, outside JSON, a double quote that a shell would take to open a pair.
std::size_t end_of_plain_text(std::string_view text, bool is_json) {
  constexpr auto none = std::string_view::npos;
  bool in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"') in_string = !in_string && at != text.rfind('"');
    if (in_string ? !is_json : starts_with_comment(text.substr(at))) return at;
    const std::size_t last_skipped = text[at] == '\\' && !starts_with_comment(text.substr(at + 1)) ? at + 1
                                     : in_string                                                   ? none
                                     : text[at] == '\''                  ? partner_of(text, at)
                                     : text.substr(at).starts_with("${") ? text.find('}', at)
                                                                         : none;
    if (last_skipped != none) at = last_skipped;
  }
  return text.size();
}

// JSON keeps its quotes, and so do a lone double quote and apostrophes inside a value.
Pieces read_value(std::string_view raw) {
  Pieces pieces;
  std::string_view text = trim(raw);
  if (text.starts_with('#') && !raw.starts_with('#')) return pieces;
  const bool is_json = text.starts_with('{') || text.starts_with('[');
  while (true) {
    while (text.starts_with('"') || text.starts_with('\'')) {
      const std::size_t close = closing_quote(text);
      if (text[0] == '"') {
        read_expanding(text.substr(1, close - 1), Within::double_quotes, pieces);
      } else {
        append(pieces, text.substr(1, close - 1));
      }
      text.remove_prefix(close + 1);
    }
    const std::string_view plain = text.substr(0, end_of_plain_text(text, is_json));
    text.remove_prefix(plain.size());
    const bool is_last = !text.starts_with('"');
    read_expanding(is_last ? plain.substr(0, plain.find_last_not_of(" \t") + 1) : plain,
                   is_json ? Within::json : Within::plain_text, pieces);
    if (is_last) return pieces;
  }
}

// Messages never quote the line, which may hold a secret.
Variable read_line(std::string_view line) {
  if (line.starts_with("export ") || line.starts_with("export\t")) line.remove_prefix(7);
  const auto equals = line.find('=');
  const std::string_view name = trim(line.substr(0, equals));
  if (equals == std::string_view::npos || !is_variable_name(name)) {
    fail("expected NAME=VALUE, with a name of letters, digits and underscores");
  }
  if (line.size() > kMaxValueBytes)
    fail("the value of {} is over the system's limit of {} bytes", printable(name), kMaxValueBytes);
  if (line.find('\0') != std::string_view::npos) fail("the value of {} holds a NUL byte", name);
  return {.name = std::string(name), .pieces = read_value(line.substr(equals + 1))};
}

}  // namespace

Variable Variable::literal(std::string name, std::string value, std::string origin) {
  return {std::move(name), {{.text = std::move(value)}}, std::move(origin)};
}

Variable Variable::preset(const std::string& name, std::string value, std::string origin) {
  return {name, {{name, std::move(value)}}, std::move(origin)};
}

std::string Variable::expand(const Environment& host) const {
  std::string value;
  for (const Piece& piece : pieces) {
    value += host.has(piece.reference) ? host.text(piece.reference) : piece.text;
    if (value.size() > kMaxValueBytes)
      fail("{}: {} grows past the system's limit of {} bytes", origin, name, kMaxValueBytes);
  }
  if (!prepends || !host.has(name)) return value;
  return lists(host.at(name), value) ? host.at(name) : value + ":" + host.at(name);
}

std::string Variable::shown() const {
  std::string value;
  for (const auto& [reference, text] : pieces) {
    value += reference.empty() ? text : fmt::format("${{{}{}{}}}", reference, text.empty() ? "" : ":-", text);
  }
  return mask_value(name, prepends ? fmt::format("{}:${{{}}}", value, name) : value);
}

bool lists(std::string_view path, std::string_view entry) { return std::ranges::count(split(path, ':'), entry) > 0; }

bool is_variable_name(std::string_view name) {
  return !name.empty() && std::isdigit(static_cast<unsigned char>(name[0])) == 0 &&
         std::ranges::all_of(name, is_name_character);
}

std::vector<Variable> parse_env_file(std::string_view text, const std::string& path) {
  std::vector<Variable> variables;
  int line_number = 0;
  for (const std::string_view line : lines(text)) {
    ++line_number;
    if (trim(line).empty() || trim(line).starts_with('#')) continue;
    const std::string origin = fmt::format("{}:{}", path, line_number);
    try {
      variables.emplace_back(read_line(trim(line))).origin = origin;
    } catch (const Error& error) {
      fail("{}: {}", origin, error.what());
    }
  }
  return variables;
}

void apply(const std::vector<Variable>& variables, Environment& host) {
  std::size_t total = 0;
  for (const Variable& variable : variables) {
    std::string value = variable.expand(host);
    total += value.size();
    if (total > kMaxTotalBytes)
      fail("{}: the variables grow past the limit of {} in all", variable.origin, format_bytes(kMaxTotalBytes));
    host[variable.name] = std::move(value);
  }
}

}  // namespace ds
