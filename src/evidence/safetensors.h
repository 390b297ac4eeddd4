#pragma once

// The container: 8 bytes of length, a JSON header, and then the tensors, dense and row-major.

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "files.h"
#include "json_forms.h"
#include "matcheck/args/detail/view_rules.h"
#include "matcheck/core/detail/scratch.h"

namespace matcheck::detail::evidence {

static_assert(std::endian::native == std::endian::little, "safetensors are little-endian");

/// In the order of DType. Those that not every reader knows are stored as their parts or bytes.
inline constexpr auto kStoredDTypes =
    names("F64", "F32", "F16", "BF16", "F8_E4M3", "F8_E5M2", "I8", "U8", "I16", "I32", "I64",
          "BOOL", "F32", "F64", "U8", "U8");
static_assert(kStoredDTypes.size() == kDTypeFacts.size());

class ArchiveWriter {
 public:
  using Write = std::function<Status(NewFile&)>;

  /// `write` gives the elements later, once the file is known to fit.
  void add(std::string name, DType dtype, const Shape& shape, Write write) {
    // In falling order of their elements' sizes, all tensors are aligned.
    const auto place = std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) {
      return size_bytes(entry.dtype) < size_bytes(dtype);
    });
    entries_.insert(place, {std::move(name), dtype, shape, std::move(write)});
  }

  /// Makes the header, and returns the file's size; kMaxSpan or more stands for any larger one.
  std::int64_t lay_out(Json metadata) {
    Json header = {{"__metadata__", std::move(metadata)}};
    std::int64_t end = 0;
    for (const Entry& entry : entries_) {
      Json shape = json_of(entry.shape);
      if (is_complex(entry.dtype)) shape.push_back(2);
      const std::int64_t begin = end;
      const std::int64_t item_bytes = size_bytes(entry.dtype);
      end = std::min(end + std::min(element_count(entry.shape), kMaxSpan / item_bytes) * item_bytes,
                     kMaxSpan);
      header[entry.name] = {{"dtype", kStoredDTypes[static_cast<std::size_t>(entry.dtype)]},
                            {"shape", std::move(shape)},
                            {"data_offsets", json_of(Shape{begin, end})}};
    }
    header_ = text_of(header);
    header_.resize(static_cast<std::size_t>(round_up(std::ssize(header_), 8)), ' ');
    return 8 + std::ssize(header_) + end;
  }

  Status write(NewFile& file) const {
    const std::int64_t length = std::ssize(header_);
    file.write(&length, sizeof(length));
    file.write(header_.data(), length);
    for (const Entry& entry : entries_) MATCHECK_TRY(entry.write(file));
    return {};
  }

 private:
  struct Entry {
    std::string name;
    DType dtype;
    Shape shape;
    Write write;
  };

  std::vector<Entry> entries_;
  std::string header_;
};

inline Status bad_file(std::string_view cause) noexcept {
  return {StatusCode::kInvalidArgument, cause};
}

class ArchiveReader {
 public:
  /// Reads only the header, since a foreign file may be huge.
  Status open(const std::string& path) {
    constexpr std::uint64_t kMostHeaderBytes = 100'000'000;
    struct stat facts = {};
    if (::stat(path.c_str(), &facts) != 0) return bad_file(std::generic_category().message(errno));
    if (!S_ISREG(facts.st_mode)) return bad_file("it is no regular file");
    file_.reset(std::fopen(path.c_str(), "rb"));
    if (!file_) return bad_file(std::generic_category().message(errno));
    std::uint64_t length = 0;
    if (!read(&length, sizeof(length))) return bad_file(kCut);
    const int first = std::ungetc(std::fgetc(file_.get()), file_.get());
    if (length > kMostHeaderBytes || (first != '{' && first != EOF))
      return bad_file("it is no safetensors file");
    data_bytes_ = facts.st_size - 8 - static_cast<std::int64_t>(length);
    if (data_bytes_ < 0) return bad_file(kCut);
    std::string text(length, ' ');
    if (!read(text.data(), length)) return bad_file(kCut);
    header_ = parse_json(text);
    return header_.is_object() ? Status() : bad_file("it is no safetensors file, or is damaged");
  }

  [[nodiscard]] const Json& metadata() const { return member(header_, "__metadata__"); }

  /// Tensors lie in the block that it returns.
  Result<SharedBlock> load(const Allocator& allocator) {
    const auto bytes = static_cast<std::size_t>(data_bytes_);
    data_ = SharedBlock(allocator, bytes);
    if (!data_) return out_of_memory("replay", "the tensors", bytes);
    if (!read(data_.data(), bytes)) return bad_file(kCut);
    return data_;
  }

  [[nodiscard]] Result<TensorView> tensor(const std::string& name, DType dtype) const {
    const Json& entry = member(header_, name);
    std::vector<std::int64_t> extents;
    Shape range;
    const bool is_read = assign(member(entry, "shape"), extents) &&
                         assign(member(entry, "data_offsets"), range) && range.rank() == 2;
    if (is_complex(dtype) && !extents.empty()) extents.pop_back();
    TensorView tensor = view(data_.data(), dtype, extents);
    if (!is_read || !check_layout("replay", {name, tensor}).ok() || range[0] < 0 ||
        range[1] < range[0] ||
        range[1] - range[0] != element_count(tensor.shape) * size_bytes(dtype) ||
        member(entry, "dtype") != kStoredDTypes[static_cast<std::size_t>(dtype)]) {
      return bad_file(
          fmt::format("the file is damaged: its tensor {} is missing or malformed", name));
    }
    if (range[1] > data_bytes_) return bad_file(kCut);
    tensor.data = data_.data() + range[0];
    return tensor;
  }

 private:
  static constexpr std::string_view kCut = "the file is cut short";

  bool read(void* destination, std::size_t bytes) noexcept {
    return std::fread(destination, 1, bytes, file_.get()) == bytes;
  }

  File file_;
  Json header_;
  std::int64_t data_bytes_ = 0;
  SharedBlock data_;
};

}  // namespace matcheck::detail::evidence
