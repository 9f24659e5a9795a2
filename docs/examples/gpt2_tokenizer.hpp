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

  // The first and the last character of each range of Unicode 14's numbers, such as ², ½ and Ⅷ.
  static constexpr std::wstring_view kNumbers =
      L"09\u00B2\u00B3\u00B9\u00B9\u00BC\u00BE\u0660\u0669\u06F0\u06F9\u07C0\u07C9\u0966\u096F\u09E6\u09EF\u09F4\u09F9"
      L"\u0A66\u0A6F\u0AE6\u0AEF\u0B66\u0B6F\u0B72\u0B77\u0BE6\u0BF2\u0C66\u0C6F\u0C78\u0C7E\u0CE6\u0CEF\u0D58\u0D5E"
      L"\u0D66\u0D78\u0DE6\u0DEF\u0E50\u0E59\u0ED0\u0ED9\u0F20\u0F33\u1040\u1049\u1090\u1099\u1369\u137C\u16EE\u16F0"
      L"\u17E0\u17E9\u17F0\u17F9\u1810\u1819\u1946\u194F\u19D0\u19DA\u1A80\u1A89\u1A90\u1A99\u1B50\u1B59\u1BB0\u1BB9"
      L"\u1C40\u1C49\u1C50\u1C59\u2070\u2070\u2074\u2079\u2080\u2089\u2150\u2182\u2185\u2189\u2460\u249B\u24EA\u24FF"
      L"\u2776\u2793\u2CFD\u2CFD\u3007\u3007\u3021\u3029\u3038\u303A\u3192\u3195\u3220\u3229\u3248\u324F\u3251\u325F"
      L"\u3280\u3289\u32B1\u32BF\uA620\uA629\uA6E6\uA6EF\uA830\uA835\uA8D0\uA8D9\uA900\uA909\uA9D0\uA9D9\uA9F0\uA9F9"
      L"\uAA50\uAA59\uABF0\uABF9\uFF10\uFF19\U00010107\U00010133\U00010140\U00010178\U0001018A\U0001018B"
      L"\U000102E1\U000102FB\U00010320\U00010323\U00010341\U00010341\U0001034A\U0001034A\U000103D1\U000103D5"
      L"\U000104A0\U000104A9\U00010858\U0001085F\U00010879\U0001087F\U000108A7\U000108AF\U000108FB\U000108FF"
      L"\U00010916\U0001091B\U000109BC\U000109BD\U000109C0\U000109CF\U000109D2\U000109FF\U00010A40\U00010A48"
      L"\U00010A7D\U00010A7E\U00010A9D\U00010A9F\U00010AEB\U00010AEF\U00010B58\U00010B5F\U00010B78\U00010B7F"
      L"\U00010BA9\U00010BAF\U00010CFA\U00010CFF\U00010D30\U00010D39\U00010E60\U00010E7E\U00010F1D\U00010F26"
      L"\U00010F51\U00010F54\U00010FC5\U00010FCB\U00011052\U0001106F\U000110F0\U000110F9\U00011136\U0001113F"
      L"\U000111D0\U000111D9\U000111E1\U000111F4\U000112F0\U000112F9\U00011450\U00011459\U000114D0\U000114D9"
      L"\U00011650\U00011659\U000116C0\U000116C9\U00011730\U0001173B\U000118E0\U000118F2\U00011950\U00011959"
      L"\U00011C50\U00011C6C\U00011D50\U00011D59\U00011DA0\U00011DA9\U00011FC0\U00011FD4\U00012400\U0001246E"
      L"\U00016A60\U00016A69\U00016AC0\U00016AC9\U00016B50\U00016B59\U00016B5B\U00016B61\U00016E80\U00016E96"
      L"\U0001D2E0\U0001D2F3\U0001D360\U0001D378\U0001D7CE\U0001D7FF\U0001E140\U0001E149\U0001E2F0\U0001E2F9"
      L"\U0001E8C7\U0001E8CF\U0001E950\U0001E959\U0001EC71\U0001ECAB\U0001ECAD\U0001ECAF\U0001ECB1\U0001ECB4"
      L"\U0001ED01\U0001ED2D\U0001ED2F\U0001ED3D\U0001F100\U0001F10C\U0001FBF0\U0001FBF9";
  // The same for signs such as Ⓐ.
  static constexpr std::wstring_view kEnclosedLetters = L"\u24B6\u24E9\U0001F130\U0001F189";

  static bool is_in(std::wstring_view ranges, wchar_t code) {
    const auto bound = std::lower_bound(ranges.begin(), ranges.end(), code);
    return bound != ranges.end() && (*bound == code || (bound - ranges.begin()) % 2 == 1);
  }

  // Unicode's classes, from those of the C library. That leaves out the spaces that do not break a line, knows only the
  // digits 0 to 9 as numbers, and takes some combining marks and signs for letters.
  static Kind kind_of(wchar_t code) {
    static const std::wctype_t kCombining = std::wctype("combining");
    if (std::iswspace(code) != 0 || std::wstring_view(L"\x85\xA0\x2007\x202F").find(code) != std::wstring_view::npos) {
      return Kind::space;
    }
    if (is_in(kNumbers, code)) return Kind::number;
    if (is_in(kEnclosedLetters, code)) return Kind::other;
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
