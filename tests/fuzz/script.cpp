#include "fuzz/script.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <array>
#include <cstring>
#include <optional>
#include <random>

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace hangsight::fuzz {
namespace {

namespace io = google::protobuf::io;

struct Field {
  enum Type : uint32_t { kVarint = 0, kFixed64 = 1, kBytes = 2 };

  uint32_t number = 0;
  Type type = kVarint;
  uint64_t value = 0;
  std::string bytes;
};

using Fields = std::vector<Field>;

std::optional<Fields> SplitFields(std::string_view bytes) {
  io::CodedInputStream in(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  Fields fields;
  while (static_cast<size_t>(in.CurrentPosition()) < bytes.size()) {
    const uint32_t tag = in.ReadTag();
    Field& field = fields.emplace_back(Field{tag >> 3, static_cast<Field::Type>(tag & 7)});
    if (field.number == 0 || field.type > Field::kBytes) return std::nullopt;
    const bool read = field.type == Field::kFixed64 ? in.ReadLittleEndian64(&field.value)
                                                    : in.ReadVarint64(&field.value);
    if (!read) return std::nullopt;
    if (field.type != Field::kBytes) continue;
    if (field.value > bytes.size() || !in.ReadString(&field.bytes, field.value))
      return std::nullopt;
  }
  return fields;
}

std::string JoinFields(const Fields& fields) {
  std::string bytes;
  io::StringOutputStream stream(&bytes);
  io::CodedOutputStream out(&stream);
  for (const Field& field : fields) {
    out.WriteTag(field.number << 3 | field.type);
    if (field.type == Field::kFixed64) {
      out.WriteLittleEndian64(field.value);
    } else if (field.type == Field::kVarint) {
      out.WriteVarint64(field.value);
    } else {
      out.WriteVarint64(field.bytes.size());
      out.WriteString(field.bytes);
    }
  }
  out.Trim();
  return bytes;
}

class Mutator {
 public:
  explicit Mutator(unsigned seed) : engine_(seed) {}

  void Change(std::string& bytes) {
    std::optional<Fields> fields = SplitFields(bytes);
    if (!fields || OneIn(64)) return ChangeRaw(bytes);
    if (fields->empty() || OneIn(16)) {
      // Zeros and empty messages are not encoded, so there is no field to change.
      const auto number = static_cast<uint32_t>(1 + Below(OneIn(2) ? 12 : 48));
      fields->push_back({number, OneIn(4) ? Field::kBytes : Field::kVarint, Near(0)});
    } else {
      ChangeOneOf(*fields);
    }
    bytes = JoinFields(*fields);
  }

 private:
  size_t Below(size_t limit) { return engine_() % limit; }
  bool OneIn(size_t count) { return Below(count) == 0; }

  // Half the time by size, or the few fields at the top would get most of the changes.
  Fields::iterator Pick(Fields& fields) {
    if (OneIn(2)) return fields.begin() + Below(fields.size());
    size_t total = 0;
    for (const Field& field : fields) total += field.bytes.size() + 1;
    auto field = fields.begin();
    for (size_t at = Below(total); at > field->bytes.size(); ++field) at -= field->bytes.size() + 1;
    return field;
  }

  void ChangeOneOf(Fields& fields) {
    const auto field = Pick(fields);
    if (OneIn(16)) {
      fields.erase(field);
    } else if (OneIn(16)) {
      fields.insert(fields.begin() + Below(fields.size() + 1), Field(*field));
    } else if (OneIn(64)) {
      field->number = 1 + Below(16);
    } else if (field->type == Field::kBytes) {
      Change(field->bytes);
    } else {
      field->value = Near(OneIn(8) ? Pick(fields)->value : field->value);
    }
  }

  uint64_t Near(uint64_t value) {
    constexpr std::array<int64_t, 8> kExtremes = {0,          -1,        INT32_MAX, INT32_MIN,
                                                  UINT32_MAX, INT64_MAX, INT64_MIN, 1LL << 60};
    if (OneIn(4)) return kExtremes[Below(kExtremes.size())];
    if (OneIn(3)) return Below(16);
    // As far as the next call, or the next few seconds.
    const uint64_t distance = OneIn(4) ? Below(10'000'000'000) : Below(3);
    return OneIn(2) ? value + distance : value - distance;
  }

  template <typename Word>
  void ChangeWord(std::string& bytes) {
    char* at = &bytes[Below(bytes.size() / sizeof(Word)) * sizeof(Word)];
    Word word = 0;
    std::memcpy(&word, at, sizeof word);
    word = static_cast<Word>(Near(word));
    std::memcpy(at, &word, sizeof word);
  }

  // A name, or a piece of a journal.
  void ChangeRaw(std::string& bytes) {
    if (OneIn(8)) {
      const std::string_view piece = kHostileName.substr(Below(kHostileName.size()), 1 + Below(12));
      bytes.replace(Below(bytes.size() + 1), piece.size(), piece);
    } else if (bytes.size() >= sizeof(uint64_t) && !OneIn(4)) {
      OneIn(2) ? ChangeWord<uint64_t>(bytes) : ChangeWord<uint32_t>(bytes);
    } else {
      const size_t size = bytes.size();
      bytes.resize(size + 64);
      bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
    }
  }

  std::mt19937_64 engine_;
};

}  // namespace

std::string EncodeScript(const Script& script) {
  Fields steps;
  for (const Step& step : script) {
    Fields parts = {{1, Field::kVarint, step.party}, {2, Field::kVarint, step.number}};
    if (!step.bytes.empty()) parts.push_back({3, Field::kBytes, 0, step.bytes});
    steps.push_back({step.action, Field::kBytes, 0, JoinFields(parts)});
  }
  return JoinFields(steps);
}

Script DecodeScript(std::string_view bytes) {
  Script script;
  for (const Field& field : SplitFields(bytes).value_or(Fields())) {
    Step& step = script.emplace_back(Step{static_cast<Step::Action>(field.number)});
    for (Field& part : SplitFields(field.bytes).value_or(Fields())) {
      if (part.number == 1) step.party = part.value;
      if (part.number == 2) step.number = part.value;
      if (part.number == 3) step.bytes = std::move(part.bytes);
    }
  }
  return script;
}

void Mutate(std::string& input, unsigned seed) {
  Mutator mutator(seed);
  // A run takes far longer than a change, so it tries several.
  for (unsigned changes = 1 + seed % 4; changes > 0; --changes) mutator.Change(input);
}

}  // namespace hangsight::fuzz
