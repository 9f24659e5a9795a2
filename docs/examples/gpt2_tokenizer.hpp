// GPT-2's tokenizer: it cuts text into words, and each word into tokens by byte-pair encoding (BPE).
#pragma once

#include <algorithm>
#include <array>
#include <climits>
#include <clocale>
#include <cwchar>
#include <cwctype>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>
#include <string>
#include <string_view>
#include <tapeflow/error.hpp>
#include <unordered_map>
#include <vector>

inline std::string read_file(const std::string& path) {
  std::ostringstream content;
  if (!(content << std::ifstream(path).rdbuf())) throw tapeflow::Error(path + " is missing, empty or unreadable");
  return content.str();
}

inline nlohmann::json read_json(const std::string& path) {
  nlohmann::json json = nlohmann::json::parse(read_file(path), nullptr, /*allow_exceptions=*/false);
  if (!json.is_object()) throw tapeflow::Error(path + " does not hold a JSON object");
  return json;
}

class Tokenizer {
 public:
  /// Reads vocab.json and merges.txt. It sets the process's locale for characters to UTF-8.
  explicit Tokenizer(const std::string& folder) : ids_(read_json(folder + "/vocab.json")) {
    if (std::setlocale(LC_CTYPE, "C.UTF-8") == nullptr) throw tapeflow::Error("the locale C.UTF-8 is not installed");
    for (const auto& [token, id] : ids_) tokens_[id] = token;

    std::istringstream merges(read_file(folder + "/merges.txt"));
    for (std::string line; std::getline(merges, line);) ranks_.emplace(line, ranks_.size());

    // The files spell a byte as the Latin-1 character of that number. If that is invisible, one from 256 on stands in.
    wchar_t stand_in = 256;
    for (wchar_t byte = 0; byte < 256; ++byte) {
      const bool is_visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      const wchar_t character = is_visible ? byte : stand_in++;
      std::array<char, MB_LEN_MAX> utf8{};
      symbols_[byte].assign(utf8.data(), std::wcrtomb(utf8.data(), character, nullptr));
      bytes_[character] = static_cast<char>(byte);
    }
  }

  std::vector<int> encode(std::string_view text) const {
    std::vector<int> ids;
    while (true) {
      const size_t end = text.find(kEndOfText);
      for (const std::string_view word : words(text.substr(0, end))) {
        for (const std::string& token : merged(word)) ids.push_back(id_of(token));
      }
      if (end == std::string_view::npos) return ids;
      ids.push_back(end_of_text());
      text.remove_prefix(end + kEndOfText.size());
    }
  }

  /// The bytes of a token, which may be only a part of a character.
  std::string decode(int id) const {
    std::string text;
    for (const Character& character : characters(tokens_.at(id))) text += bytes_.at(character.code);
    return text;
  }

  int end_of_text() const { return id_of(std::string(kEndOfText)); }

 private:
  static constexpr std::string_view kEndOfText = "<|endoftext|>";

  enum class Kind { space, number, letter, other };

  struct Character {
    wchar_t code;
    size_t offset;  // In bytes.
  };

  static std::vector<Character> characters(std::string_view text) {
    std::vector<Character> all;
    std::mbstate_t state{};
    for (size_t offset = 0; offset < text.size();) {
      wchar_t code = 0;
      const size_t length = std::mbrtowc(&code, &text[offset], text.size() - offset, &state);
      if (length > MB_LEN_MAX) throw tapeflow::Error("the text is not valid UTF-8");
      all.push_back({code, offset});
      offset += std::max<size_t>(length, 1);  // A null character has the length 0.
    }
    return all;
  }

  // Unicode's classes, from those of the C library. That leaves out the spaces that do not break a line and the signs
  // such as ² and ½, and takes some combining marks for letters. A few rare signs still get the wrong class, which
  // shows only if a contraction such as 's follows them.
  static Kind kind_of(wchar_t code) {
    static const std::wctype_t kCombining = std::wctype("combining");
    if (std::iswspace(code) != 0 || std::wstring_view(L"\x85\xA0\x2007\x202F").find(code) != std::wstring_view::npos) {
      return Kind::space;
    }
    if (std::wstring_view(L"0123456789⁰¹²³⁴⁵⁶⁷⁸⁹₀₁₂₃₄₅₆₇₈₉¼½¾⅓⅔⅛⅜⅝⅞①②③④⑤⑥⑦⑧⑨").find(code) != std::wstring_view::npos) {
      return Kind::number;
    }
    return std::iswalpha(code) != 0 && std::iswctype(code, kCombining) == 0 ? Kind::letter : Kind::other;
  }

  // A word is the ending of a contraction, or a run of one kind of character, with the blank before it if there is one.
  static std::vector<std::string_view> words(std::string_view text) {
    const std::vector<Character> all = characters(text);
    const auto word_end = [&](size_t start) {
      for (const std::string_view ending : {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"}) {
        if (text.substr(all[start].offset).starts_with(ending)) return start + ending.size();
      }
      size_t end = all[start].code == ' ' && start + 1 < all.size() ? start + 1 : start;
      const Kind kind = kind_of(all[end].code);
      while (end < all.size() && kind_of(all[end].code) == kind) ++end;
      const bool leaves_last_space = kind == Kind::space && end < all.size() && end > start + 1;
      return leaves_last_space ? end - 1 : end;
    };

    std::vector<std::string_view> found;
    for (size_t start = 0, end = 0; start < all.size(); start = end) {
      end = word_end(start);
      const size_t end_offset = end < all.size() ? all[end].offset : text.size();
      found.push_back(text.substr(all[start].offset, end_offset - all[start].offset));
    }
    return found;
  }

  // Starts from single bytes, and keeps joining the neighbours that come first in merges.txt.
  std::vector<std::string> merged(std::string_view word) const {
    std::vector<std::string> tokens;
    for (const unsigned char byte : word) tokens.push_back(symbols_[byte]);
    const auto rank_at = [&](size_t i) {
      const auto merge = i + 1 < tokens.size() ? ranks_.find(tokens[i] + ' ' + tokens[i + 1]) : ranks_.end();
      return merge == ranks_.end() ? INT_MAX : merge->second;
    };
    while (true) {
      int best = INT_MAX;
      for (size_t i = 0; i < tokens.size(); ++i) best = std::min(best, rank_at(i));
      if (best == INT_MAX) return tokens;

      std::vector<std::string> joined;
      for (size_t i = 0; i < tokens.size(); ++i) {
        joined.push_back(tokens[i]);
        if (rank_at(i) == best) joined.back() += tokens[++i];
      }
      tokens = std::move(joined);
    }
  }

  int id_of(const std::string& token) const {
    if (!ids_.contains(token)) throw tapeflow::Error("vocab.json lacks the token " + token);
    return ids_.at(token);
  }

  std::unordered_map<std::string, int> ids_;
  std::unordered_map<int, std::string> tokens_;
  std::unordered_map<std::string, int> ranks_;  // The number of each line of merges.txt, which holds two tokens.
  std::array<std::string, 256> symbols_;        // How the files spell each byte.
  std::unordered_map<wchar_t, char> bytes_;     // And the reverse.
};
